// A fused operator against the implementation's own unfused chains, on the device.
#pragma once

#include "harness/check/call_context.hpp"

namespace conformance {

/// `launches` is how many the fused call made, if that is known.
void check_chains(const CallContext& context, const Tensors& fused, std::optional<std::int64_t> launches);

}  // namespace conformance
