#include "harness/execute/features.hpp"

#include <iterator>
#include <sstream>

namespace conformance {

Features declared_features(const ConformanceOperator& op) {
  std::istringstream names(op.features != nullptr ? op.features : "");
  return {std::istream_iterator<std::string>(names), {}};
}

Features missing_features(const ConformanceOperator& op, const ResolvedCall& resolved) {
  Features missing = resolved.op->features_used(resolved.call);
  if (missing.empty()) return missing;
  for (const std::string& feature : declared_features(op)) missing.erase(feature);
  return missing;
}

Call call_as_declared(const ConformanceOperator& op, const ResolvedCall& resolved) {
  Call call = resolved.call;
  for (const AttributeParameter& attribute : resolved.op->signature().attributes) {
    if (!attribute.feature.empty() && !declared_features(op).contains(attribute.feature))
      call.attributes.erase(attribute.name);
  }
  return call;
}

}  // namespace conformance
