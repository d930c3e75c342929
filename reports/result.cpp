#include "reports/result.hpp"

#include <algorithm>
#include <set>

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
  bound_width = std::max(bound_width, other.bound_width);
  blind += other.blind;
  noticed = std::max(noticed, other.noticed);
  bound_share = std::max(bound_share, other.bound_share);
}

bool CaseResult::fails(std::string_view check) const {
  return std::ranges::any_of(
      checks, [&](const Check& own) { return own.status == Status::fail && own.name == check; });
}

// The greatest, so that it does not depend on the order of cases or shards.
void RequestedCases::add(std::int64_t more, const std::string& their_obstacle) {
  ran += more;
  obstacle = ran > 0 ? "" : std::max(obstacle, their_obstacle);
}

std::int64_t Report::count(Status status) const {
  return std::ranges::count(cases, status, &CaseResult::status);
}

std::vector<RequestedCases> Report::untested() const {
  std::vector<RequestedCases> parts = run.requested;
  std::erase_if(parts, [&](const RequestedCases& part) { return part.ran > 0 || run.shard; });
  return parts;
}

std::vector<std::string> Report::unlaunched_kernels() const {
  std::set<std::int64_t> launched;
  for (const CaseResult& result : cases) launched.insert(result.launched.begin(), result.launched.end());
  std::vector<std::string> names;
  for (std::int64_t i = 0; i < std::ssize(run.kernels) && !run.shard; ++i) {
    if (!launched.contains(i)) names.push_back(run.kernels[static_cast<std::size_t>(i)]);
  }
  return names;
}

std::vector<FileLines> Report::partly_reached_files() const {
  std::vector<FileLines> files = run.lines;
  std::erase_if(files, [&](const FileLines& file) { return file.unreached.empty() || run.shard; });
  return files;
}

Verdict Report::verdict() const {
  if (!run.complete) return Verdict::incomplete;
  if (count(Status::skip) == std::ssize(cases)) return Verdict::nothing_ran;
  if (count(Status::fail) + count(Status::xpass) > 0) return Verdict::fail;
  return untested().empty() ? Verdict::pass : Verdict::partly_untested;
}

int Report::exit_code() const { return std::min(static_cast<int>(verdict()), 2); }

}  // namespace conformance
