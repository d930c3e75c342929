// Spares a timing loop the interpreter. Execution is deterministic, so a launch with the same kernel, shape
// and parameters does the same again if all the bytes that it reaches are the same.
#pragma once

#include "ptx/device/device.hpp"

namespace conformance::ptx {

/// Replays the launch if it can, and otherwise interprets it. One that has been seen before is recorded.
void run_or_replay(Device& device, Launch& launch, bool is_cooperative);

}  // namespace conformance::ptx
