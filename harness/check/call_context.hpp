#pragma once

#include "harness/check/rig.hpp"

namespace conformance {

/// One call under test.
struct CallContext {
  Session& session;
  Findings& findings;
  const ConformanceOperator& implementation;
  const BoundCall& bound;
  /// Waits until the first run's values are judged and recorded.
  std::function<void()> await_values = [] {};

  bool promises(std::uint32_t promise) const { return (implementation.promises & promise) != 0; }
  const Operator& op() const { return *bound.op; }
  const Call& call() const { return bound.call; }
};

/// Whether the implementation takes the type that T stands for in the call.
inline bool takes_type(const ConformanceOperator& implementation, const BoundCall& bound) {
  const std::optional<DType> type = bound.op->type_parameter(bound.call);
  return !type ||
         (is_kernel_float(*type) && (implementation.dtypes >> static_cast<unsigned>(*type) & 1U) != 0);
}

}  // namespace conformance
