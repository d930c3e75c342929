// The bound arithmetic on one number: what any correct float32 evaluation can make of each operation.
#pragma once

#include <algorithm>
#include <cmath>
#include <conformance/dtype.hpp>
#include <limits>
#include <span>

#include "reference/numbers/grade.hpp"

namespace conformance {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// The true value, and how far from it an evaluation may be. NaN and the infinities are certain, with radius
/// 0. Where a subnormal may be flushed, the interval is one-sided, and `value` is its middle.
struct Bound {
  double value = 0;
  double radius = 0;

  static constexpr Bound unconstrained() { return {0, infinity}; }
  bool is_unconstrained() const { return radius == infinity; }
  bool is_exact_zero() const { return value == 0 && radius == 0; }
  bool holds_zero() const { return std::fabs(value) <= radius; }
  /// The largest and the smallest magnitude in the interval.
  double reach() const { return std::fabs(value) + radius; }
  double floor() const {
    const double lower = std::fabs(value) - radius;
    return lower < 0 ? 0 : lower;
  }
  // Adding a zero radius would lose the sign of -0.
  double low() const { return radius == 0 ? value : value - radius; }
  double high() const { return radius == 0 ? value : value + radius; }
};

/// Neighbouring bounds, as the two arrays that vector instructions need.
template <class Number>
struct BoundRun {
  Number* value;
  Number* radius;

  Bound operator[](std::int64_t i) const { return {value[i], radius[i]}; }
  void set(std::int64_t i, Bound bound) const {
    value[i] = bound.value;
    radius[i] = bound.radius;
  }
};

/// The rules under some allowances, for an operator whose tensors have the type `storage`.
class Arithmetic {
 public:
  /// float32's unit roundoff. The margin covers the reference's own float64 errors, which are 2^-29 of it.
  static constexpr double unit = 0x1p-24 * (1 + 0x1p-20);

  Arithmetic(Allowances allowed, DType storage);
  Arithmetic(Grade grade, DType storage) : Arithmetic(allowances_of(grade), storage) {}

  bool allows(Allowance allowance) const { return allowed_[static_cast<std::size_t>(allowance)]; }
  /// The tightest that has all its allowances.
  Grade grade() const;
  DType storage() const { return storage_; }
  /// What storing an intermediate adds to its relative error. Zero unless that is allowed.
  double storage_unit() const { return storage_unit_; }
  /// What a tensor core adds to the relative error of an operand of a sum of products. Zero without TF32.
  double operand_unit() const { return allows(Allowance::tf32) ? 0x1p-10 : 0; }
  /// The relative error of one addition in a long sum. A tensor core's accumulator truncates.
  double accumulation_unit() const { return allows(Allowance::tf32) ? 2 * unit : unit; }
  /// The most that an intermediate loses to underflow.
  double underflow_error() const { return underflow_error_; }
  /// Intermediates from this magnitude up may be infinite.
  double overflow_limit() const { return overflow_limit_; }
  /// The same rules for an evaluation that rescales or widens, and so never overflows.
  Arithmetic without_overflow() const;

  /// The rules of the yardstick. A radius is then the usual error of a plain evaluation, and bounds nothing.
  Arithmetic typical() const;
  bool is_typical() const { return typical_; }
  /// The same rules with no interval moved off its true value. They bound nothing that flushes.
  Arithmetic keeping_true_values() const;
  /// How many intervals this thread has moved off their true values so far.
  static std::uint64_t recentred_count();

  /// Whether a float32 subnormal may be taken for zero.
  bool flushes() const { return flushes_; }
  /// A stored value, as an evaluation reads it.
  Bound load(double x) const { return load(Bound{x, 0}); }
  Bound load(Bound x) const { return flushes_ && x.floor() < 0x1p-126 ? or_zero(x) : x; }

  Bound add(Bound a, Bound b) const;
  /// In any association, with or without fused multiply-add.
  Bound product(std::span<const Bound> factors) const;
  /// In any order, given the sums of the terms' values, radii and magnitudes.
  Bound sum(double values, double radii, double magnitudes, std::int64_t terms) const;
  /// The same for a sum of products, each rounded or fused.
  Bound dot(double values, double radii, double magnitudes, std::int64_t terms) const;
  /// Whether terms that are all multiples of `granule` add up without any rounding, in every order.
  bool sums_exactly(double magnitudes, double granule) const;
  Bound exp(Bound x) const;
  Bound divide(Bound a, Bound b) const;
  Bound rsqrt(Bound x) const;
  Bound sigmoid(Bound x) const;
  Bound softplus(Bound x) const;

  // The same for up to `longest_run` elements at once, vectorised. `to` overlaps no operand.
  static constexpr std::int64_t longest_run = 256;
  void product(std::span<const BoundRun<const double>> factors, BoundRun<double> to,
               std::int64_t count) const;
  void sigmoid(BoundRun<const double> x, BoundRun<double> to, std::int64_t count) const;

  void round_to(DType dtype, BoundRun<const double> x, BoundRun<double> to, std::int64_t count) const;
  void add_in(DType dtype, BoundRun<const double> a, BoundRun<const double> b, BoundRun<double> to,
              std::int64_t count) const;
  void multiply_in(DType dtype, BoundRun<const double> a, BoundRun<const double> b, BoundRun<double> to,
                   std::int64_t count) const;

  // For contracts that fix a rounding. Exact operands give an exact result.
  Bound round_to(DType dtype, Bound x) const;
  Bound add_in(DType dtype, Bound a, Bound b) const;
  Bound multiply_in(DType dtype, Bound a, Bound b) const;

  // What further rules are made of.
  /// A finite intermediate beyond the range is infinite in one evaluation and finite in another.
  bool is_lost(Bound x) const { return std::isfinite(x.value) && !in_range(x); }
  /// The result of an operation that errs by `units` float32 roundings, stored as an intermediate.
  Bound rounded(Bound exact, double units) const;
  /// From `low` to `high`, for a result whose true value is `value`.
  Bound between(double value, double low, double high) const;
  /// What a decision must allow for. An error may well be a few times the usual one.
  Bound doubted(Bound x) const { return {x.value, typical_ ? 8 * x.radius : x.radius}; }

 private:
  friend struct BranchFree;

  bool in_range(Bound x) const { return x.reach() < overflow_limit_; }
  /// A usual error says nothing of a function that is far from straight within a few times that error.
  bool is_too_curved(Bound x, double straight_within) const {
    return typical_ && doubted(x).radius > straight_within;
  }
  Bound edge_product(std::span<const Bound> factors, Bound plain) const;
  /// A sum in which `flushable` intermediates may each be flushed.
  Bound accumulated(double values, double radii, double magnitudes, std::int64_t terms,
                    std::int64_t flushable) const;
  /// From zero to the far end of `x`.
  Bound or_zero(Bound x) const;
  /// From `low` to `high`, in place of `x`.
  Bound recentred(Bound x, double low, double high) const;

  Allowances allowed_;
  DType storage_;
  bool flushes_;
  bool keeps_true_values_ = false;
  bool typical_ = false;
  double storage_unit_ = 0;
  double underflow_limit_ = 0x1p-126;
  double underflow_error_;
  /// The same without flushing.
  double subnormal_error_ = 0x1p-150;
  double overflow_limit_;
};

}  // namespace conformance
