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
  digest.bits += other.digest.bits;
  ulp_histogram.resize(std::max(ulp_histogram.size(), other.ulp_histogram.size()));
  for (std::size_t k = 0; k < other.ulp_histogram.size(); ++k) ulp_histogram[k] += other.ulp_histogram[k];
  for (const auto& [exponent, ulps] : other.ulps_by_magnitude) {
    ulps_by_magnitude[exponent] = std::max(ulps_by_magnitude[exponent], ulps);
  }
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
