// An implementation may keep state from call to call, so a failure may need the cases that ran before it.
#pragma once

#include <map>
#include <set>
#include <span>

#include "harness/case/case.hpp"
#include "harness/workers/worker_options.hpp"
#include "reports/result.hpp"

namespace conformance {

class EarlierCases {
 public:
  using Indices = std::vector<std::size_t>;

  EarlierCases(WorkerOptions options, const std::vector<Case>& cases);

  /// Those of `earlier` that must run before the case for it to fail in a new process: mostly none. Empty if
  /// it fails by chance. Each try costs a process, so once a case has failed alone, others of its operator
  /// that fail the same check are taken to do so too, and after one by chance all of its operator are.
  std::optional<Indices> needed_for(std::size_t index, const CaseResult& failure,
                                    std::span<const std::size_t> earlier);

 private:
  bool fails_after(Indices indices, std::size_t index, const std::string& check) const;
  std::optional<Indices> search(std::size_t index, const std::string& check, Indices earlier) const;

  WorkerOptions options_;
  const std::vector<Case>& cases_;
  /// By operator and check: what the last failure needed.
  std::map<std::pair<std::string, std::string>, Indices> last_needed_;
  std::set<std::string> failing_by_chance_;
  int further_searches_ = 25;
};

}  // namespace conformance
