// Calls and returns, a lane at a time. Each gives the instruction at which that lane goes on.
#pragma once

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

std::uint32_t enter_function(Warp& warp, const Instruction& call, unsigned lane);
std::uint32_t leave_function(Warp& warp, unsigned lane);

}  // namespace conformance::ptx
