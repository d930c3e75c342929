// The part of a judgement that the reference never sees: the entries of a pool that a call does not use.
#pragma once

#include "harness/values/judge.hpp"

namespace conformance {

/// Takes a judgement of the used entries. Its places become those in the whole pool, and it gains the result
/// OUTPUT.unused, which must have kept every bit.
void extend_to_whole_pool(Judgement& judgement, const Pool& pool, const Call& call, const Tensors& observed,
                          int threads);

}  // namespace conformance
