#pragma once

#include <conformance/plugin.h>
#include <map>
#include <string>

#include "reference/numbers/grade.hpp"

namespace conformance {

/// What --precision says.
struct GradeChoice {
  std::optional<Grade> for_all;
  std::map<std::string, Grade> by_operator;

  Grade usual() const { return for_all.value_or(Grade::standard); }
  /// The command line goes before what the implementation declares.
  Grade of(const ConformanceOperator& op) const {
    if (const auto found = by_operator.find(op.id); found != by_operator.end()) return found->second;
    return for_all || op.grade == nullptr ? usual() : grade_named(op.grade).value_or(usual());
  }
};

}  // namespace conformance
