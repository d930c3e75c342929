#pragma once

#include <memory>
#include <span>

#include "ptx/machine/kernel.hpp"

namespace conformance::ptx {

/// Decodes a kernel and all that it may call. `addresses` are those of the module's variables. Throws
/// ReadError.
std::unique_ptr<Kernel> link(const Module& module, const Function& function,
                             std::span<const std::uint64_t> addresses, Rounding rounding);

/// Whether each line of source in the kernel has been reached so far. Lines of the toolkit's headers are left
/// out.
std::map<Place, bool> lines_of(const Kernel& kernel);

}  // namespace conformance::ptx
