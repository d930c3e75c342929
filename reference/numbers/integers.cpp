#include "reference/numbers/integers.hpp"

#include <stdexcept>

#include "reference/numbers/choices.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

double held_exactly(double x) {
  if (std::fabs(x) >= 0x1p53) throw std::range_error("an integer of 2^53 or more cannot be followed exactly");
  return x;
}

/// For a function that is monotonic in each operand, and so extreme at corners.
template <class Function>
Bound by_corners(const Arithmetic& rules, Bound a, Bound b, Function function) {
  if (a.is_unconstrained() || b.is_unconstrained()) return Bound::unconstrained();
  const auto [a_low, a_high] = whole_ends(a);
  const auto [b_low, b_high] = whole_ends(b);
  const auto [low, high] = std::minmax(
      {function(a_low, b_low), function(a_low, b_high), function(a_high, b_low), function(a_high, b_high)});
  return rules.between(std::clamp(function(a.value, b.value), low, high), held_exactly(low),
                       held_exactly(high));
}

template <class Function>
Bounded bitwise(const Bounded& a, const Bounded& b, Function function) {
  return pointwise({a, b}, [&](const Arithmetic&, std::span<const Bound> in) {
    if (in[0].radius > 0 || in[1].radius > 0) return Bound::unconstrained();
    const auto bits = [&](std::size_t k) { return static_cast<std::int64_t>(held_exactly(in[k].value)); };
    return Bound{static_cast<double>(function(bits(0), bits(1))), 0};
  });
}

bool fits(DType dtype, Bound x) {
  const auto [low, high] = whole_ends(x);
  return x.reach() < 0x1p53 && holds_integer(dtype, static_cast<std::int64_t>(low)) &&
         holds_integer(dtype, static_cast<std::int64_t>(high));
}

}  // namespace

Bounded integer_add(const Bounded& a, const Bounded& b) {
  return pointwise({a, b}, [](const Arithmetic& rules, std::span<const Bound> in) {
    return by_corners(rules, in[0], in[1], std::plus<>());
  });
}

Bounded integer_multiply(const Bounded& a, const Bounded& b) {
  return pointwise({a, b}, [](const Arithmetic& rules, std::span<const Bound> in) {
    return by_corners(rules, in[0], in[1], std::multiplies<>());
  });
}

// Below 2^53 a quotient is never rounded up to the next whole number.
Bounded floor_divide(const Bounded& a, const Bounded& b) {
  return pointwise({a, b}, [](const Arithmetic& rules, std::span<const Bound> in) {
    return in[1].holds_zero()
               ? Bound::unconstrained()
               : by_corners(rules, in[0], in[1], [](double x, double y) { return std::floor(x / y); });
  });
}

Bounded bitwise_and(const Bounded& a, const Bounded& b) { return bitwise(a, b, std::bit_and<>()); }
Bounded bitwise_xor(const Bounded& a, const Bounded& b) { return bitwise(a, b, std::bit_xor<>()); }

Bounded power_of_two(const Bounded& exponent) {
  return pointwise({exponent}, [](const Arithmetic&, std::span<const Bound> in) {
    const Bound x = in[0];
    return x.radius > 0 || x.value < 0 ? Bound::unconstrained() : Bound{held_exactly(std::exp2(x.value)), 0};
  });
}

Bounded integer_running_sums(const Bounded& x) {
  Bounded sums = x;
  for (Eigen::Index i = 0; i < x.size(); ++i) {
    if (i % x.columns() > 0) sums.set(i, by_corners(x.rules, sums[i - 1], x[i], std::plus<>()));
  }
  return sums;
}

Bounded wrapped_to(DType dtype, const Bounded& x) {
  return pointwise({x}, [&](const Arithmetic&, std::span<const Bound> in) {
    if (in[0].radius > 0) return fits(dtype, in[0]) ? in[0] : Bound::unconstrained();
    const auto bits = static_cast<std::uint64_t>(static_cast<std::int64_t>(held_exactly(in[0].value)));
    const std::uint64_t kept = bits & ~std::uint64_t{0} >> (64 - info_of(dtype).bits);
    return Bound{static_cast<double>(decode_integer(dtype, kept)), 0};
  });
}

Bounded truncated_to(DType dtype, const Bounded& x) {
  const Bounded whole = trunc(x);
  return pointwise({whole}, [&](const Arithmetic&, std::span<const Bound> in) {
    return fits(dtype, in[0]) ? in[0] : Bound::unconstrained();
  });
}

}  // namespace conformance
