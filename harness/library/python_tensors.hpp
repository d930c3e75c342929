// Tensors whose memory is Python's.
#pragma once

#include "harness/execute/device_memory.hpp"
#include "harness/outside/graph_message.hpp"

namespace conformance {

/// As python/conformance/worker/library.py describes them. Any that lie on a GPU need its `memory`.
Tensors tensors_in(const Message& described, const DeviceMemory* memory = nullptr);

}  // namespace conformance
