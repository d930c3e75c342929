// Tensors and graphs as they travel to and from Python.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "reference/graph/graph.hpp"

namespace conformance {

/// It travels as MessagePack.
using Message = nlohmann::json;

TensorSpec spec_in(const Message& tensor);
Message without_contents(const TensorSpec& spec);
Message with_contents(const Tensor& tensor);
/// As python/conformance/tracing/graph.py encodes it.
TracedGraph graph_in(const Message& described);

}  // namespace conformance
