#include "ptx/matrices/sums.hpp"

#include <algorithm>
#include <vector>

#include "ptx/instructions/floats.hpp"
#include "ptx/matrices/usual_product.hpp"

namespace conformance::ptx {
namespace {

/// The exponent of a zero, which never is the largest.
constexpr int no_exponent = -1000;

/// A subnormal has the least exponent of its type.
s32 least_exponent(Type type) { return 2 - (1 << (type.exponent_bits - 1)); }
s32 exponent_of(float value, s32 least) {
  return value == 0 ? no_exponent : std::max(static_cast<s32>(bits_of(value) >> 23 & 0xFF) - 127, least);
}

/// Returns whether all are moderate.
bool find_exponents(std::span<const float> values, Type type, std::vector<s32>& exponents) {
  const s32 least = least_exponent(type);
  exponents.resize(values.size());
  s32* const own = exponents.data();
  s32 widest = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    own[i] = exponent_of(values[i], least);
    widest = std::max(widest, own[i] == no_exponent ? 0 : std::abs(own[i]));
  }
  return widest <= moderate_exponent;
}

template <class Real>
Real two_to_the(s32 power) {
  using Bits = BitsOf<Real>;
  return std::bit_cast<Real>(static_cast<Bits>(power + std::numeric_limits<Real>::max_exponent - 1)
                             << (std::numeric_limits<Real>::digits - 1));
}

/// Those of one row of A that are added at once.
struct Terms {
  static constexpr unsigned most = 32;

  unsigned count;
  const float* a;
  const s32* a_exponents;
  const float* b;
  const s32* b_exponents;
  /// Where the row of B starts that each meets.
  std::array<unsigned, most> starts{};
};

/// Adds them to 8 neighbours in a row of the accumulator.
template <class Real>
[[gnu::always_inline]] inline void accumulate(const Terms& x, const FloatSum& rule, unsigned column,
                                              float* c) {
  constexpr bool takes_anything = std::is_same_v<Real, double>;
  const bool is_half = rule.total == types::f16;
  using Ints [[gnu::vector_size(32)]] = s32;
  using Floats [[gnu::vector_size(32), gnu::aligned(4)]] = float;
  using Reals [[gnu::vector_size(8 * sizeof(Real))]] = Real;

  Ints largest;
  for (unsigned j = 0; j < 8; ++j)
    largest[j] = std::max(exponent_of(c[j], is_half ? -14 : -126), takes_anything ? -133 : -100);
  for (unsigned k = 0; k < x.count; ++k) {
    Ints exponents;
    std::memcpy(&exponents, &x.b_exponents[x.starts[k] + column], sizeof(exponents));
    exponents += x.a_exponents[k];
    largest = largest > exponents ? largest : exponents;
  }
  Reals scale;
  for (unsigned j = 0; j < 8; ++j) scale[j] = two_to_the<Real>(rule.kept_bits - largest[j]);
  Reals plain = __builtin_convertvector(*reinterpret_cast<const Floats*>(c), Reals);
  // One sum of them all could overflow.
  Ints sum = __builtin_convertvector(plain * scale, Ints);
  Ints other_sum{};
  for (unsigned k = 0; k < x.count; ++k) {
    const Reals terms =
        Real{x.a[k]} *
        __builtin_convertvector(*reinterpret_cast<const Floats*>(&x.b[x.starts[k] + column]), Reals);
    other_sum = std::exchange(sum, other_sum) + __builtin_convertvector(terms * scale, Ints);
    if constexpr (takes_anything) plain += terms;
  }
  const u64 kept = ~low_bits(52 - (is_half ? 23 : rule.result_bits));
  for (unsigned j = 0; j < 8; ++j) {
    const double total =
        (static_cast<double>(sum[j]) + other_sum[j]) * two_to_the<double>(largest[j] - rule.kept_bits);
    const auto cut = static_cast<float>(std::bit_cast<double>(bits_of(total) & kept));
    c[j] = float_of(bits_of(cut) | (is_half && cut != total ? 1 : 0));
    if constexpr (takes_anything) {
      if (std::abs(total) < 0x1p-126) {
        const u32 subnormal = bits_of(static_cast<float>(std::trunc(total * 0x1p149) * 0x1p-149));
        c[j] = float_of(subnormal & ~static_cast<u32>(low_bits(23 - rule.result_bits))) + 0.0F;
      }
      if (!std::isfinite(plain[j])) c[j] = canonical(static_cast<float>(plain[j]));
    }
  }
}

/// The accumulator of float16 is rounded after each step.
void round_to_half(std::span<float> values) {
  for (float& value : values) value = std::abs(value) <= 0x1p-25F ? 0 : from_float16(to_float16(value));
}

}  // namespace

void add_products(const Factors<float>& factors, const FloatSum& sum, float* c) {
  static thread_local std::vector<s32> a_exponents, b_exponents, unused;
  const std::span totals(c, std::size_t{factors.rows} * factors.columns);
  const std::array are_moderate{find_exponents(factors.a, sum.a, a_exponents),
                                find_exponents(factors.b, sum.b, b_exponents)};
  for (unsigned first = 0; first < factors.terms; first += sum.step) {
    const bool is_moderate = are_moderate[0] && are_moderate[1] && find_exponents(totals, sum.total, unused);
    for (unsigned row = 0; row < factors.rows; ++row) {
      const std::size_t start = std::size_t{row} * factors.terms + first;
      Terms terms{sum.step, &factors.a[start], &a_exponents[start], factors.b.data(), b_exponents.data()};
      for (unsigned k = 0; k < sum.step; ++k)
        terms.starts[k] = factors.pick(row, first + k) * factors.columns;
      float* const of_row = &totals[std::size_t{row} * factors.columns];
      for (unsigned column = 0; column < factors.columns; column += 8)
        is_moderate ? accumulate<float>(terms, sum, column, of_row + column)
                    : accumulate<double>(terms, sum, column, of_row + column);
    }
    if (sum.total == types::f16) round_to_half(totals);
  }
}

void add_products(const Factors<s32>& factors, IntegerSum sum, s32* c) {
  const unsigned columns = factors.columns;
  std::vector<s32> sums(columns);
  for (unsigned row = 0; row < factors.rows; ++row, c += columns) {
    std::ranges::fill(sums, 0);
    for (unsigned term = 0; term < factors.terms; ++term) {
      const s32 a = factors.a[row * factors.terms + term];
      const s32* const b = &factors.b[std::size_t{factors.pick(row, term)} * columns];
      for (unsigned j = 0; j < columns; ++j)
        sums[j] += sum == IntegerSum::counts_differences ? a ^ b[j] : a * b[j];
    }
    for (unsigned j = 0; j < columns; ++j)
      c[j] = sum == IntegerSum::saturates ? static_cast<s32>(saturated(s64{c[j]} + sums[j], types::s32))
                                          : c[j] + sums[j];
  }
}

void add_products(const Factors<double>& factors, double* c) {
  for (unsigned row = 0; row < factors.rows; ++row, c += factors.columns) {
    for (unsigned term = 0; term < factors.terms; ++term) {
      for (unsigned j = 0; j < factors.columns; ++j)
        c[j] = std::fma(factors.a[row * factors.terms + term], factors.b[term * factors.columns + j], c[j]);
    }
  }
}

}  // namespace conformance::ptx
