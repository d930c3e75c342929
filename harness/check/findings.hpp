// The checks of one case. A check that runs many times appears once, with its first failure.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "reports/result.hpp"

namespace conformance {

/// Thrown once a failure is recorded that leaves nothing more to check.
struct CaseEnded {};

class Findings {
 public:
  /// Later checks belong to this node, and to this step of a case that has several.
  void enter(const std::string& node, std::optional<std::int64_t> step = {}) {
    node_ = node;
    step_ = step;
  }

  void record(Check check) { record_at(checks_.size(), std::move(check)); }
  /// For a check that was begun when there were `place` others. Returns the place after it.
  std::size_t record_at(std::size_t place, Check check);
  void pass(const std::string& name, const std::string& message = {}) {
    record({name, Status::pass, message});
  }
  void fail(const std::string& name, const std::string& message) { record({name, Status::fail, message}); }
  void not_checked(const std::string& name, const std::string& why) { record({name, Status::skip, why}); }

  bool any_failed() const { return std::ranges::count(checks_, Status::fail, &Check::status) > 0; }
  const std::vector<Check>& checks() const { return checks_; }

 private:
  std::string node_;
  std::optional<std::int64_t> step_;
  std::vector<Check> checks_;
};

}  // namespace conformance
