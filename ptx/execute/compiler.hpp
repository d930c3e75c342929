// Turns each straight stretch of arithmetic into the host's code, for warps with all their lanes. An
// interpreter spends most of such an instruction on finding its function and its rows.
#pragma once

#include "ptx/machine/kernel.hpp"

namespace conformance::ptx {

/// Only for x86-64. The kernel's code must not move afterwards.
void compile(Kernel& kernel);

}  // namespace conformance::ptx
