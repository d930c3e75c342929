// A call against the other ways to compute it, such as its unfused chains, with the same implementation.
#pragma once

#include "harness/check/call_context.hpp"

namespace conformance {

/// `launches` is how many the fused call made, if that is known.
void check_chains(const CallContext& context, const Tensors& fused, std::optional<std::int64_t> launches);

}  // namespace conformance
