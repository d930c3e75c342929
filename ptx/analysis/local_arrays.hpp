// nvcc puts all the arrays of a function into one variable. Each shows only where its address is taken, as a
// number that is added to the stack pointer.
#pragma once

#include <map>

#include "ptx/analysis/symbols.hpp"

namespace conformance::ptx {

/// Adds the function's arrays to the kernel's. Returns those numbers, each with its array's tag.
std::map<const Operand*, std::uint64_t> tag_local_arrays(Symbols& symbols, const Function& function,
                                                         const Routine& routine);

}  // namespace conformance::ptx
