// m16n8k16 of 16-bit floats into float32, which is most of what tensor cores do. It gives the bits of the
// general routine in sums.cpp, and is several times faster since it leaves the elements where the
// registers have them.
#pragma once

#include "ptx/machine/instruction.hpp"

namespace conformance::ptx {

/// Of each term of a sum, below the largest exponent among them.
inline constexpr int kept_bits = 25;
/// With no exponent beyond this, float32 holds every product and the power of two that aligns it.
inline constexpr int moderate_exponent = 48;

/// Does nothing, and returns false, for any other product or for an element that is not moderate.
bool try_usual_product(const Instruction& instruction, Frame frame, Mask lanes);

}  // namespace conformance::ptx
