#include "reports/result.hpp"

#include <algorithm>

namespace conformance {

void ErrorStats::add(const ErrorStats& other) {
  elements += other.elements;
  failed += other.failed;
  unconstrained += other.unconstrained;
  single_valued += other.single_valued;
  correctly_rounded += other.correctly_rounded;
  beyond_usual_tolerance += other.beyond_usual_tolerance;
  max_ulps = std::max(max_ulps, other.max_ulps);
  bound_share = std::max(bound_share, other.bound_share);
}

std::int64_t Report::count(Status status) const {
  return std::ranges::count(cases, status, &CaseResult::status);
}

int Report::exit_code() const {
  if (!run.complete || count(Status::skip) == std::ssize(cases)) return 2;
  return count(Status::fail) + count(Status::xpass) > 0 ? 1 : 0;
}

}  // namespace conformance
