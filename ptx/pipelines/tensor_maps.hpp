#pragma once

#include "ptx/instructions/decoder.hpp"
#include "ptx/memory/tensor_map.hpp"

namespace conformance::ptx {

/// Checks the map that a copy of so many axes names. Returns its generic address.
Slot emit_use_of_map(Decoder& decoder, const Operand& map, unsigned axes);
/// After that check.
TensorMap map_at(const Instruction& instruction, Warp& warp, unsigned lane, u64 address);

}  // namespace conformance::ptx
