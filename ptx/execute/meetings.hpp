// Where lanes wait for each other, and where warps do.
#pragma once

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

/// Runs it if these are all the lanes that it waits for.
bool try_collective(Warp& warp, const Instruction& instruction, Mask lanes);
/// For a warp none of whose lanes can run. Returns whether some now can.
bool end_waits(Warp& warp);
/// The block's barriers no longer wait for it.
void note_exit(Warp& warp);
/// For a warp that waits, though no other will ever move.
[[noreturn]] void fail_as_stuck(const Warp& warp);

}  // namespace conformance::ptx
