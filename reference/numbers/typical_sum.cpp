#include "reference/numbers/typical_sum.hpp"

#include <cmath>

namespace conformance {
namespace {

/// How large a partial sum gets, in serial order or in lanes that take every 2^k-th term.
double largest_partial_sum(const Terms& terms) {
  constexpr Eigen::Index lane_count = 32;
  Eigen::Array<double, lane_count, 1> lanes = decltype(lanes)::Zero();
  double largest = 0;
  Eigen::Index first = 0;
  for (; first + lane_count <= terms.size(); first += lane_count) {
    lanes += terms.segment<lane_count>(first);
    largest = std::max(largest, lanes.abs().sum());
  }
  return std::max(largest + terms.tail(terms.size() - first).abs().sum(), terms.abs().maxCoeff());
}

/// The error of adding every term to a total whose last place is `step`. It does not depend on their order.
double lost_at(const Terms& terms, double step) {
  const double rounder = 0x1.8p52 * step;
  return std::fabs((terms - ((terms + rounder) - rounder)).sum());
}

}  // namespace

double typical_sum_error(const Arithmetic& rules, const Terms& terms) {
  if (terms.size() < 2) return 0;
  const auto count = static_cast<double>(terms.size());
  const double partial = largest_partial_sum(terms);
  if (partial < 0x1p-200) return 0;
  // Roundings that fall at random grow as the root of their number.
  const double scattered = Arithmetic::unit * partial * (1 + std::sqrt(count) / 4);
  // Those of equal terms, or of terms too small to count, all fall the same way. Three sizes of total are
  // tried, since one may happen to lose nothing.
  const double step = std::ldexp(1.0, std::ilogb(partial) - 23);
  const double aligned = (lost_at(terms, step) + lost_at(terms, step / 2) + lost_at(terms, step / 8)) / 2;
  // A tensor core truncates its total once for every few terms.
  const double truncated = (rules.accumulation_unit() - Arithmetic::unit) * partial * count / 8;
  const double flushed = rules.flushes() ? std::min(count * 0x1p-126, terms.abs().sum()) : 0;
  return scattered + aligned + truncated + flushed;
}

double typical_inherited_error(const Terms& terms, const Terms& errors) {
  return std::sqrt(errors.square().sum()) + std::fabs((errors * terms.sign()).sum());
}

}  // namespace conformance
