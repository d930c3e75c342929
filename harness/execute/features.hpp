// The optional parts of a contract, which reach only an implementation that declares them.
#pragma once

#include "conformance/plugin.h"
#include "harness/case/resolved_call.hpp"

namespace conformance {

Features declared_features(const ConformanceOperator& op);

/// Those that the call uses and the implementation does not declare.
Features missing_features(const ConformanceOperator& op, const ResolvedCall& resolved);

/// Those of the features that the implementation does not declare.
std::set<std::string> hidden_attributes(const ConformanceOperator& op, const Signature& signature);

}  // namespace conformance
