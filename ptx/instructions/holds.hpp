// The registers of a wgmma are its own until the warp has waited for it. Compilers move them about meanwhile,
// and the assembler drops such moves, so a move only hands the hold on.
#pragma once

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

inline bool is_in_flight(const Hold& hold, Warp& warp) {
  return hold.product != nullptr && hold.group >= warp.threads[0].queue(Engine::products).awaited;
}
/// `use` is such as "a read".
void report_hold(const Hold& hold, const char* use, const Instruction& instruction, const Warp& warp,
                 unsigned lane);

}  // namespace conformance::ptx
