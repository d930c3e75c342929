// `$name` in a case: a matrix axis or a `let`, alone, with `.field`, or in integer arithmetic.
#pragma once

#include <map>
#include <set>
#include <string>

#include "harness/json/json.hpp"

namespace conformance {

/// No expanded case holds more values than this.
inline constexpr std::size_t max_case_weight = 4'000'000;

/// Returns `value`, or fails at it.
Json within_case_limit(Json value);

class Variables {
 public:
  /// The value may itself refer to variables. A later definition replaces an earlier one.
  void define(const std::string& name, const Json& value) { definitions_.insert_or_assign(name, value); }
  Json substitute(const Json& value);
  /// Of `name` or `name.field`, for a reference at `place`.
  Json value_of(const std::string& path, const Json& place);
  bool was_used(const std::string& name) const { return values_.contains(name); }

 private:
  std::map<std::string, Json> definitions_;
  std::map<std::string, Json> values_;
  std::set<std::string> in_progress_;
};

}  // namespace conformance
