// Errors are counted in units of u = 2^-24, as in branch_free.hpp. CUDA documents 1 ulp for logf, log1pf and
// sqrtf.
#include "reference/numbers/bound.hpp"

#include <array>
#include <bit>

#include "reference/numbers/branch_free.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

constexpr Bound certain_nan{std::numeric_limits<double>::quiet_NaN(), 0};

thread_local std::uint64_t intervals_recentred = 0;

Bound spanning(double low, double high) {
  if (std::bit_cast<std::uint64_t>(low) == std::bit_cast<std::uint64_t>(high)) return {low, 0};
  if (!std::isfinite(low) || !std::isfinite(high)) return Bound::unconstrained();
  // Widened by float64's error in the midpoint, which also lets in both zeros at an end that is zero.
  return {(low + high) / 2, (high - low) / 2 * (1 + 0x1p-50) + 0x1p-200};
}

/// The product's exact range. Non-finite factors make it certain, or leave it open.
Bound exact_product(Bound a, Bound b) {
  if (std::isnan(a.value) || std::isnan(b.value)) return certain_nan;
  if (a.is_unconstrained() || b.is_unconstrained()) return Bound::unconstrained();
  if (std::isinf(a.value) || std::isinf(b.value)) {
    const Bound other = std::isinf(a.value) ? b : a;
    return other.holds_zero() && other.radius > 0 ? Bound::unconstrained() : Bound{a.value * b.value, 0};
  }
  return {a.value * b.value, std::fabs(a.value) * b.radius + a.radius * b.reach()};
}

Bound exact_sum(Bound a, Bound b) {
  if (std::isnan(a.value) || std::isnan(b.value)) return certain_nan;
  if (a.is_unconstrained() || b.is_unconstrained()) return Bound::unconstrained();
  const double value = a.value + b.value;
  return {value, std::isfinite(value) ? a.radius + b.radius : 0};
}

}  // namespace

Arithmetic::Arithmetic(Allowances allowed, DType storage)
    : allowed_(allowed),
      storage_(storage),
      flushes_(allows(Allowance::fast_intrinsics)),
      underflow_error_(flushes_ ? 0x1p-126 : 0x1p-150),
      overflow_limit_(FloatFormat(DType::float32).largest() * (1 + 0x1p-25)) {
  if (allows(Allowance::stored_intermediates) && is_float(storage) && size_of(storage) < 4) {
    const FloatFormat format(storage);
    storage_unit_ = format.unit_roundoff() * (1 + 0x1p-20);
    underflow_limit_ = format.smallest_normal();
    subnormal_error_ = format.smallest_subnormal() / 2;
    underflow_error_ = std::max(underflow_error_, subnormal_error_);
    overflow_limit_ = format.largest() * (1 + format.unit_roundoff() / 2);
  }
}

Grade Arithmetic::grade() const {
  for (const Grade own : {Grade::strict, Grade::standard, Grade::storage}) {
    if ((allowed_ & ~allowances_of(own)).none()) return own;
  }
  return Grade::tensor_core;
}

Arithmetic Arithmetic::without_overflow() const {
  Arithmetic wide = *this;
  wide.overflow_limit_ = 0x1p500;
  return wide;
}

Arithmetic Arithmetic::typical() const {
  Arithmetic usual = keeping_true_values();
  usual.typical_ = true;
  // A rounding's RMS error is 0.42 of its largest. The rules add errors up where their squares should be
  // added, which for a product of a few factors is made good by 0.3.
  usual.storage_unit_ *= 0.3;
  // An evaluation may err by more than is usual, and so overflow sooner.
  usual.overflow_limit_ /= 4;
  return usual;
}

Arithmetic Arithmetic::keeping_true_values() const {
  Arithmetic centred = *this;
  centred.keeps_true_values_ = true;
  return centred;
}

std::uint64_t Arithmetic::recentred_count() { return intervals_recentred; }

Bound Arithmetic::recentred(Bound x, double low, double high) const {
  if (keeps_true_values_) return x;
  ++intervals_recentred;
  // Widened by float64's error in the midpoint, which also lets in both zeros at an end that is zero.
  return {(low + high) / 2, (high - low) / 2 * (1 + 0x1p-50)};
}

Bound Arithmetic::between(double value, double low, double high) const {
  if (low == high || std::isnan(value)) return {std::isnan(value) ? value : low, 0};
  if (!std::isfinite(high - low)) return Bound::unconstrained();
  intervals_recentred += keeps_true_values_ ? 0 : 1;
  const double centre = keeps_true_values_ ? value : (low + high) / 2;
  const Bound span{centre, std::max(centre - low, high - centre)};
  // Widened only if float64 has lost an end, so that whole numbers stay whole.
  return span.low() <= low && span.high() >= high ? span
                                                  : Bound{centre, span.radius + span.reach() * 0x1p-51};
}

Bound Arithmetic::or_zero(Bound x) const {
  if (x.holds_zero() || !std::isfinite(x.value)) return x;
  if (typical_) return {x.value, std::fabs(x.value)};
  return recentred(x, std::min(x.low(), 0.0), std::max(x.high(), 0.0));
}

Bound Arithmetic::rounded(Bound exact, double units) const {
  if (!std::isfinite(exact.reach())) return exact;
  exact.radius += (units * unit + storage_unit_) * exact.reach();
  if (exact.floor() >= underflow_limit_) return exact;
  // Rounding loses no more than the value. Among subnormals each further unit is half a step.
  exact.radius +=
      std::min(exact.reach(), subnormal_error_) + (exact.reach() > 0x1p-155 ? (units - 1) * 0x1p-150 : 0);
  return load(exact);
}

Bound Arithmetic::add(Bound a, Bound b) const {
  const Bound exact = exact_sum(a, b);
  return !std::isnan(a.value) && !std::isnan(b.value) && (is_lost(a) || is_lost(b)) ? Bound::unconstrained()
                                                                                    : rounded(exact, 1);
}

Bound Arithmetic::product(std::span<const Bound> factors) const {
  const auto [plain, ordinary] = BranchFree{*this}.product(factors);
  return ordinary ? plain : edge_product(factors, plain);
}

Bound Arithmetic::edge_product(std::span<const Bound> factors, Bound plain) const {
  const auto any = [&](auto predicate) { return std::ranges::any_of(factors, predicate); };
  if (any([](Bound x) { return std::isnan(x.value); })) return certain_nan;
  const bool infinite = any([](Bound x) { return std::isinf(x.value); });
  if (infinite && any([](Bound x) { return x.is_exact_zero(); })) return certain_nan;
  if (any([&](Bound x) { return is_lost(x) || (infinite && x.holds_zero()); })) return Bound::unconstrained();

  // Every subset of the factors is a partial product in some association.
  const double slack = 1 + static_cast<double>(factors.size()) * (unit + storage_unit_);
  const unsigned whole = (1U << factors.size()) - 1;
  double underflow = 0;
  double worst_underflow = 0;
  bool may_be_flushed = false;
  for (unsigned subset = 3; subset <= whole; ++subset) {
    if (std::has_single_bit(subset)) continue;
    double reach = slack;
    double floor = 1 / slack;
    double rest = slack;
    for (std::size_t i = 0; i < factors.size(); ++i) {
      const bool inside = (subset >> i & 1U) != 0;
      (inside ? reach : rest) *= factors[i].reach();
      if (inside) floor *= factors[i].floor();
    }
    if (infinite) {
      if (floor <= underflow_error_) return Bound::unconstrained();
    } else if (subset != whole && reach >= overflow_limit_) {
      return Bound::unconstrained();
    } else if (floor < underflow_limit_) {
      may_be_flushed = may_be_flushed || (flushes_ && floor < 0x1p-126);
      const double error = std::min(reach, subnormal_error_) * rest;
      underflow += error;
      worst_underflow = std::max(worst_underflow, error);
    }
  }
  if (infinite) return {plain.value, 0};
  // One association has only n - 1 partial products.
  plain.radius += std::min(underflow, worst_underflow * static_cast<double>(factors.size() - 1));
  // One flushed partial product makes the whole zero.
  return may_be_flushed ? or_zero(plain) : plain;
}

Bound Arithmetic::accumulated(double values, double radii, double magnitudes, std::int64_t terms,
                              std::int64_t flushable) const {
  if (radii == infinity) return Bound::unconstrained();
  if (!std::isfinite(values)) return {values, 0};
  if (terms <= 1) return {values, radii};
  // Any order errs by at most (n - 1) u times the magnitudes, whatever n (Jeannerod and Rump, 2013). Constant
  // rows do approach this, so a bound that grows as the root of n would reject correct kernels.
  const double reach = magnitudes + radii;
  const double rounding = static_cast<double>(terms - 1) * accumulation_unit() * reach;
  const double flushed = flushes_ ? std::min(static_cast<double>(flushable) * 0x1p-126, reach) : 0;
  if (reach + rounding + flushed >= overflow_limit_) return Bound::unconstrained();
  Bound total{values, radii + rounding + flushed};
  if (flushed > rounding) {
    // A flush only drops terms, so the sum stays between that of the negative ones and that of the positive.
    const double low = (values - magnitudes) / 2 - radii - rounding;
    const double high = (values + magnitudes) / 2 + radii + rounding;
    if (low > total.low() || high < total.high()) {
      total = recentred(total, std::max(low, total.low()), std::min(high, total.high()));
    }
  }
  // Eager libraries accumulate in float32 and store only the total.
  return storage_unit_ > 0 ? rounded(total, 1) : total;
}

Bound Arithmetic::sum(double values, double radii, double magnitudes, std::int64_t terms) const {
  return accumulated(values, radii, magnitudes, terms, terms - 1);
}

// One more rounding than the sum has, what each product can lose to underflow, and TF32's truncation of both
// factors to 11 bits.
Bound Arithmetic::dot(double values, double radii, double magnitudes, std::int64_t terms) const {
  const double underflow = std::min(magnitudes + radii, static_cast<double>(terms) * subnormal_error_);
  const double truncated =
      operand_unit() > 0 ? (2 + operand_unit()) * operand_unit() * (magnitudes + radii) : 0;
  return accumulated(values, radii + underflow + truncated, magnitudes, terms + 1, 2 * terms);
}

// Every partial sum is then a multiple of the granule that has at most 24 bits, and is zero or normal.
bool Arithmetic::sums_exactly(double magnitudes, double granule) const {
  return storage_unit_ == 0 && operand_unit() == 0 && granule >= 0x1p-126 && magnitudes <= granule * 0x1p24 &&
         magnitudes < overflow_limit_;
}

Bound Arithmetic::exp(Bound x) const {
  // That is below 2^-155, where every library returns zero.
  if (x.high() < -107.5) return {0, 0};
  if (is_lost(x) || is_too_curved(x, 2)) return Bound::unconstrained();
  if (!std::isfinite(x.value)) return {x.value, 0};
  if (x.high() > 700) return x.low() > 100 ? Bound{infinity, 0} : Bound::unconstrained();
  const double value = std::exp(x.value);
  // The upper end is the further. It is computed by itself where the value could underflow and it does not.
  const double radius =
      x.radius < 1 ? value * std::expm1(x.radius) : std::exp(x.high()) * (1 + 0x1p-40) - value;
  return rounded({value, radius},
                 exp_units + (allows(Allowance::fast_intrinsics) ? fast_exp_units(x.reach()) : 0));
}

Bound Arithmetic::divide(Bound a, Bound b) const {
  if (std::isnan(a.value) || std::isnan(b.value)) return certain_nan;
  if (is_lost(a) || is_lost(b) || is_too_curved(b, std::fabs(b.value))) return Bound::unconstrained();
  if (b.holds_zero() && (b.radius > 0 || (a.holds_zero() && a.radius > 0))) return Bound::unconstrained();
  const double value = a.value / b.value;
  if (std::isinf(b.value)) return {value, 0};
  // Such a divisor has a subnormal reciprocal, whose rounding costs up to 4u. __fdividef takes that for zero,
  // as CUDA documents, which makes NaN of an infinite dividend.
  const bool huge = b.reach() > 0x1p126;
  if (!std::isfinite(value)) return huge && flushes_ ? Bound::unconstrained() : Bound{value, 0};
  const Bound quotient =
      rounded({value, (a.radius + std::fabs(value) * b.radius) / b.floor()}, division_units + (huge ? 4 : 0));
  return huge && flushes_ ? or_zero(quotient) : quotient;
}

Bound Arithmetic::rsqrt(Bound x) const {
  if (is_lost(x) || (x.holds_zero() && x.radius > 0) || is_too_curved(x, std::fabs(x.value)))
    return Bound::unconstrained();
  const double value = 1 / std::sqrt(x.value);
  if (!std::isfinite(value) || value == 0) return {value, 0};
  // The looser of its two spellings: a root (1 ulp, stored at the storage grade) and then a division.
  const double radius = 1 / std::sqrt(x.low()) - value;
  return rounded({value, radius + storage_unit_ * (value + radius)}, 2 + division_units);
}

Bound Arithmetic::sigmoid(Bound x) const {
  if (is_lost(x)) return Bound::unconstrained();
  if (!std::isfinite(x.value)) return {1 / (1 + std::exp(-x.value)), 0};
  const Bound result =
      BranchFree{*this}.sigmoid(x, std::exp(-std::fabs(x.value)), x.radius < 1 ? 0 : std::exp(-x.floor()));
  // At every grade, since 1 / (1 + exp(-x)) gives zero where the exponential overflows.
  return result.floor() < 0x1p-126 ? or_zero(result) : result;
}

Bound Arithmetic::softplus(Bound x) const {
  if (is_lost(x)) return Bound::unconstrained();
  const double decayed = std::exp(-std::fabs(x.value));
  // Indexed, since a branch on the sign would be mispredicted half the time.
  const double value = std::array{x.value, 0.0}[x.value < 0 ? 1 : 0] + std::log1p(decayed);
  if (!std::isfinite(x.value)) return {value, 0};

  const double centre_slope = std::array{1.0, decayed}[x.value < 0 ? 1 : 0] / (1 + decayed);
  const double slope = x.radius < 1 ? centre_slope * (1 + 2 * x.radius) : std::exp(std::min(x.high(), 0.0));
  const Bound exact{value, slope * x.radius};
  // The worst accurate formula is x + log(exp(-x) + 1) just above 0: the exponential's 2u, the sum's u and
  // the logarithm's 1.39u against a result of 0.69, and one more rounding, make 7.3u. log1p(exp(x)) makes 6u.
  // __logf adds 2 ulp outside [0.5, 2], and __expf its excess times the slope.
  const bool is_fast = allows(Allowance::fast_intrinsics);
  const double units = is_fast ? 8 + 4 : 8;
  const double fast_exp = is_fast ? fast_exp_units(x.value) * unit * slope : 0;
  const Bound accurate{value, exact.radius + fast_exp + (units * unit + 2 * storage_unit_) * exact.reach()};
  // The rounding of 1 + exp(x), and __logf's documented 2^-21.41 on [0.5, 2].
  const Bound result = BranchFree{*this}.in_tail(x, exact, accurate, unit + 3.589e-7 + 2 * storage_unit_);
  return result.floor() < 0x1p-126 ? or_zero(result) : result;
}

Bound Arithmetic::round_to(DType dtype, Bound x) const {
  if (x.is_unconstrained() || !std::isfinite(x.value)) return x;
  const FloatFormat format(dtype);
  // An error that is larger than usual may tip the rounding either way.
  if (typical_ && x.radius > 0) {
    if (2 * x.reach() > format.largest()) return Bound::unconstrained();
    return load(
        Bound{x.value, x.radius + format.unit_roundoff() * x.reach() + format.smallest_subnormal() / 2});
  }
  const double low = format.round(x.low());
  const double high = x.radius == 0 ? low : format.round(x.high());
  if (typical_ && std::fabs(x.value) < 0x1p-126) return load(low);
  const bool may_flush = flushes_ && !keeps_true_values_;
  const bool flushed_down = may_flush && x.low() > 0 && x.low() < 0x1p-126 && high != 0;
  const bool flushed_up = may_flush && x.high() < 0 && x.high() > -0x1p-126 && low != 0;
  intervals_recentred += flushed_down || flushed_up ? 1 : 0;
  return spanning(flushed_down ? 0.0 : low, flushed_up ? -0.0 : high);
}

// float64 holds a product of two float32 values exactly, and has enough bits that rounding a sum twice is
// harmless.
Bound Arithmetic::add_in(DType dtype, Bound a, Bound b) const { return round_to(dtype, exact_sum(a, b)); }
Bound Arithmetic::multiply_in(DType dtype, Bound a, Bound b) const {
  return round_to(dtype, exact_product(a, b));
}

}  // namespace conformance
