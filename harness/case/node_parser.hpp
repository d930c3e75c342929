// A program's nodes from JSON, checked against their operators' signatures.
#pragma once

#include "harness/json/json.hpp"
#include "reference/model/operator.hpp"

namespace conformance {

/// An entry of `nodes`.
Node parse_node(const Json& node, std::size_t position);
/// The one node of a case that has no `nodes`: its tensors carry the operator's own parameter names.
Node parse_shorthand_node(const Json& body);

const Operator& operator_named(const Json& id);

/// As a case file has them.
Json attributes_json(const Attributes& attributes);

}  // namespace conformance
