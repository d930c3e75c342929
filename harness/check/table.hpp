#pragma once

#include "harness/procedure/checker.hpp"

namespace conformance {

namespace checks {
#define CONFORMANCE_CHECK(name) std::unique_ptr<Checker> name();
#include "harness/check/table.def"
#undef CONFORMANCE_CHECK
}  // namespace checks

/// A new checker from each row of the table, for one case.
inline Checkers all_checks(const std::set<std::string>& left_out = {}) {
  Checkers all;
#define CONFORMANCE_CHECK(name) \
  if (!left_out.contains(#name)) all.push_back(checks::name());
#include "harness/check/table.def"
#undef CONFORMANCE_CHECK
  return all;
}

}  // namespace conformance
