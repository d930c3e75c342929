// A new worker can take seconds to start. Once it is known which cases end one, most further ones are spared
// that.
#pragma once

#include <map>

#include "reports/conditions.hpp"

namespace conformance {

class DeadlyCauses {
 public:
  /// The check to leave out of a case: none, the one whose run would end the worker, or `every_check`.
  std::string plan(const CaseResult& blank);
  /// `result` has its facts.
  void note(const CaseResult& result);

 private:
  struct Known {
    std::vector<Traits> deaths;
    std::optional<Condition> condition;
    /// Since the condition last proved wrong.
    std::uint64_t spared = 0;
    /// It strikes even without its check.
    bool in_every_run = false;
  };

  /// By operator and check.
  std::map<std::pair<std::string, std::string>, Known> known_;
  std::map<std::string, std::vector<Traits>> passes_;
  /// By case.
  std::map<std::string, std::string> left_out_;
};

}  // namespace conformance
