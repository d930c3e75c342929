// A vectorised loop takes the ordinary elements, and marks the others for the rules of single numbers.
#include <array>
#include <bit>
#include <functional>
#include <mutex>
#include <numbers>
#include <vector>

#include "reference/numbers/branch_free.hpp"
#include "reference/numbers/number_format.hpp"
#include "reference/numbers/vectorised.hpp"

namespace conformance {
namespace {

using Run = BoundRun<const double>;
/// No radius is negative.
constexpr double marked = -1;

/// exp(-x) for x in [0, 700], within 2^-47 of its value. The bounds' margin for their own errors is 2^-44.
double exp_of_minus(double x) {
  constexpr double rounder = 0x1.8p52;
  const double shifted = rounder - x * std::numbers::log2e;
  const double whole = shifted - rounder;
  const double rest = -x - whole * 0x1.62E42FEEp-1 - whole * 0x1.A39EF35793C76p-33;
  // Taylor's series to the twelfth power, as two chains that can run side by side.
  const double square = rest * rest;
  const double even =
      1 + square *
              (1. / 2 +
               square * (1. / 24 +
                         square * (1. / 720 + square * (1. / 40320 + square * (1. / 3628800 +
                                                                               square * (1. / 479001600))))));
  const double odd =
      1 +
      square * (1. / 6 + square * (1. / 120 +
                                   square * (1. / 5040 + square * (1. / 362880 + square * (1. / 39916800)))));
  const double series = even + rest * odd;
  return series * std::bit_cast<double>((std::bit_cast<std::uint64_t>(shifted) + 1023) << 52);
}

// The ordinary_ functions return how many they marked.
template <std::size_t... K>
CONFORMANCE_VECTORISED std::int64_t ordinary_products(std::index_sequence<K...> /*factors*/, BranchFree rules,
                                                      const Run* factors, double* __restrict values,
                                                      double* __restrict radii, std::int64_t count) {
  const std::array runs{factors[K]...};
  std::int64_t others = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto [bound, ordinary] = rules.product(std::array{runs[K][i]...});
    values[i] = bound.value;
    radii[i] = ordinary ? bound.radius : marked;
    others += ordinary ? 0 : 1;
  }
  return others;
}

CONFORMANCE_VECTORISED std::int64_t ordinary_sigmoids(BranchFree rules, Run x, double* __restrict values,
                                                      double* __restrict radii, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const Bound bound = rules.sigmoid(x[i], exp_of_minus(std::fabs(x.value[i])), 0);
    values[i] = bound.value;
    radii[i] = bound.radius;
  }
  // Apart, or GCC 12 vectorises neither.
  std::int64_t others = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double lowest = values[i] - radii[i];
    const int ordinary = static_cast<int>(std::fabs(x.value[i]) + 700 * x.radius[i] < 700) &
                         (static_cast<int>(lowest >= 0x1p-126) | static_cast<int>(lowest <= 0));
    radii[i] = ordinary != 0 ? radii[i] : marked;
    others += 1 - ordinary;
  }
  return others;
}

/// Rounds `exact(a, b)` where both operands are exact and the result is normal before and after.
template <class Exact>
CONFORMANCE_VECTORISED std::int64_t ordinary_roundings(FloatFormat format, Exact exact, Run a, Run b,
                                                       double* __restrict values, double* __restrict radii,
                                                       std::int64_t count) {
  std::int64_t others = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double x = exact(a.value[i], b.value[i]);
    const int ordinary = static_cast<int>(a.radius[i] + b.radius[i] == 0) &
                         static_cast<int>(std::fabs(x) >= format.smallest_normal()) &
                         static_cast<int>(std::fabs(x) <= format.largest());
    values[i] = format.round_normal(x);
    radii[i] = ordinary != 0 ? 0 : marked;
    others += 1 - ordinary;
  }
  return others;
}

template <class Exact, class Single>
void round_run(DType dtype, Exact exact, Single single, Run a, Run b, BoundRun<double> to,
               std::int64_t count) {
  const std::int64_t others = ordinary_roundings(FloatFormat(dtype), exact, a, b, to.value, to.radius, count);
  for (std::int64_t i = 0; i < count && others > 0; ++i) {
    if (to.radius[i] == marked) to.set(i, single(a[i], b[i]));
  }
}

void computed_sigmoids(const Arithmetic& rules, Run x, BoundRun<double> to, std::int64_t count) {
  const std::int64_t others = ordinary_sigmoids({rules}, x, to.value, to.radius, count);
  for (std::int64_t i = 0; i < count && others > 0; ++i) {
    if (to.radius[i] == marked) to.set(i, rules.sigmoid(x[i]));
  }
}

constexpr auto smallest_tabled = std::bit_cast<std::uint64_t>(0x1p-24);

/// Twice the steps of each magnitude above the smallest, and one more if negative. Returns the last place,
/// which is beyond any table if an element is inexact, too small, or has one of the `dropped` lowest bits.
CONFORMANCE_VECTORISED std::uint64_t find_places(Run x, int dropped, std::uint64_t* __restrict places,
                                                 std::int64_t count) {
  std::int64_t last = 0;
  std::uint64_t stray_bits = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<std::uint64_t>(x.value[i]);
    places[i] = ((bits << 1) - (smallest_tabled << 1)) >> dropped | bits >> 63;
    last = std::max(last, static_cast<std::int64_t>(places[i]));
    stray_bits |= bits << (64 - dropped) | std::bit_cast<std::uint64_t>(x.radius[i]);
  }
  return stray_bits != 0 ? ~std::uint64_t{0} : static_cast<std::uint64_t>(last);
}

/// The sigmoids of a 16-bit type's usual values, which a large tensor holds again and again.
class SigmoidTable {
 public:
  SigmoidTable(Allowances allowed, DType storage) : dropped_(52 - info_of(storage).fraction_bits) {
    const Arithmetic rules(allowed, storage);
    const std::uint64_t magnitudes = (std::bit_cast<std::uint64_t>(32.0) - smallest_tabled) >> dropped_;
    std::vector<double> inputs(2 * magnitudes);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = std::bit_cast<double>((smallest_tabled + (i / 2 << dropped_)) | i << 63);
    }
    const std::vector<double> no_radii(inputs.size());
    std::vector<double> values(inputs.size());
    std::vector<double> radii(inputs.size());
    computed_sigmoids(rules, {inputs.data(), no_radii.data()}, {values.data(), radii.data()},
                      std::ssize(inputs));
    for (std::size_t i = 0; i < inputs.size(); ++i) bounds_.push_back({values[i], radii[i]});
  }

  static const SigmoidTable& of(Allowances allowed, DType storage) {
    struct Entry {
      std::once_flag made;
      std::optional<SigmoidTable> table;
    };
    static std::array<std::array<Entry, 2>, 1U << allowance_names.size()> entries;
    Entry& entry = entries.at(allowed.to_ulong()).at(storage == DType::float16 ? 1 : 0);
    std::call_once(entry.made, [&] { entry.table.emplace(allowed, storage); });
    return *entry.table;
  }

  /// Returns false, having done nothing, unless it has them all.
  bool look_up(Run x, BoundRun<double> to, std::int64_t count) const {
    alignas(64) std::uint64_t places[Arithmetic::longest_run];
    if (find_places(x, dropped_, places, count) >= bounds_.size()) return false;
    const Bound* const bounds = bounds_.data();
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) to.set(i, bounds[places[i]]);
    return true;
  }

 private:
  int dropped_;
  std::vector<Bound> bounds_;
};

}  // namespace

void Arithmetic::product(std::span<const Run> factors, BoundRun<double> to, std::int64_t count) const {
  const auto of = [&](auto indices) {
    return ordinary_products(indices, {*this}, factors.data(), to.value, to.radius, count);
  };
  const std::size_t n = factors.size();
  if (n < 2 || n > 5) std::fill_n(to.radius, count, marked);
  const std::int64_t others = n == 2   ? of(std::make_index_sequence<2>())
                              : n == 3 ? of(std::make_index_sequence<3>())
                              : n == 4 ? of(std::make_index_sequence<4>())
                              : n == 5 ? of(std::make_index_sequence<5>())
                                       : count;
  std::array<Bound, 8> own{};
  for (std::int64_t i = 0; i < count && others > 0; ++i) {
    if (to.radius[i] != marked) continue;
    for (std::size_t k = 0; k < n; ++k) own.at(k) = factors[k][i];
    to.set(i, product(std::span(own).first(n)));
  }
}

void Arithmetic::round_to(DType dtype, Run x, BoundRun<double> to, std::int64_t count) const {
  round_run(
      dtype, [](double value, double) { return value; },
      [&](Bound one, Bound) { return round_to(dtype, one); }, x, x, to, count);
}

void Arithmetic::add_in(DType dtype, Run a, Run b, BoundRun<double> to, std::int64_t count) const {
  round_run(dtype, std::plus(), [&](Bound x, Bound y) { return add_in(dtype, x, y); }, a, b, to, count);
}

void Arithmetic::multiply_in(DType dtype, Run a, Run b, BoundRun<double> to, std::int64_t count) const {
  round_run(
      dtype, std::multiplies(), [&](Bound x, Bound y) { return multiply_in(dtype, x, y); }, a, b, to, count);
}

void Arithmetic::sigmoid(Run x, BoundRun<double> to, std::int64_t count) const {
  const bool narrow = storage_ == DType::float16 || storage_ == DType::bfloat16;
  // The overflow limit, the one rule that the table does not know, is far above its inputs.
  if (!narrow || typical_ || !SigmoidTable::of(allowed_, storage_).look_up(x, to, count)) {
    computed_sigmoids(*this, x, to, count);
  }
}

}  // namespace conformance
