#pragma once

#include "harness/case/case.hpp"
#include "reports/result.hpp"

namespace conformance {

/// A result that says only which case it is.
inline CaseResult blank_result(const Case& item) {
  CaseResult result;
  result.id = item.id;
  result.op = item.op;
  result.dtype = name_of(item.dtype);
  result.description = item.description;
  result.tags = item.tags;
  return result;
}

}  // namespace conformance
