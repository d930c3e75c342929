// Holds tiles of a kernel's results to the bounds of their graphs. python/conformance/values/proof.py asks.
#pragma once

#include "harness/outside/graph_message.hpp"

namespace conformance {

/// Gives each output's statistics and failed positions. Those count through its tiles, one after another.
Message prove(const Message& request);

}  // namespace conformance
