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

std::set<std::string> hidden_attributes(const ConformanceOperator& op, const Signature& signature) {
  std::set<std::string> hidden;
  std::optional<Features> declared;
  for (const AttributeParameter& attribute : signature.attributes) {
    if (attribute.feature.empty()) continue;
    if (!declared) declared = declared_features(op);
    if (!declared->contains(attribute.feature)) hidden.insert(attribute.name);
  }
  return hidden;
}

}  // namespace conformance
