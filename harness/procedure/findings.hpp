// The checks of one case. A check that runs many times appears once, with its first failure.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "reports/result.hpp"

namespace conformance {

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

  const std::string& node() const { return node_; }
  bool any_failed() const { return !failed_.empty(); }
  bool failed(const std::string& name) const { return failed_.contains(name); }
  const std::vector<Check>& checks() const { return checks_; }

 private:
  std::string node_;
  std::optional<std::int64_t> step_;
  std::vector<Check> checks_;
  /// By node, name and, for a check of one output, that output.
  std::map<std::array<std::string, 3>, std::size_t> places_;
  std::set<std::string> failed_;
};

}  // namespace conformance
