// A vectorised loop takes the ordinary elements, and marks the others for the rules of single numbers.
#include <array>
#include <bit>
#include <numbers>

#include "reference/branch_free.hpp"
#include "reference/vectorised.hpp"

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

// Both return how many they marked.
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
    const bool ordinary = std::fabs(x.value[i]) + 700 * x.radius[i] < 700;
    radii[i] = ordinary ? radii[i] : marked;
    others += ordinary ? 0 : 1;
  }
  return others;
}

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

void Arithmetic::sigmoid(Run x, BoundRun<double> to, std::int64_t count) const {
  const std::int64_t others = ordinary_sigmoids({*this}, x, to.value, to.radius, count);
  for (std::int64_t i = 0; i < count && others > 0; ++i) {
    if (to.radius[i] == marked) to.set(i, sigmoid(x[i]));
  }
}

}  // namespace conformance
