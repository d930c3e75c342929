// PTX has a new register for nearly every value. Those that never hold one at the same time share a row here,
// so that a warp's rows stay in the processor's cache.
#pragma once

#include "ptx/machine/kernel.hpp"

namespace conformance::ptx {

/// For the routine at the end of the kernel's code, whose slots still hold the numbers of registers.
void allocate_registers(Kernel& kernel, Routine& routine, std::uint32_t count, std::uint32_t first_temporary);

}  // namespace conformance::ptx
