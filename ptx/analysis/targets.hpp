#pragma once

#include "ptx/syntax/module.hpp"

namespace conformance::ptx {

/// Empty unless the opcode is Blackwell's, or is of a later GPU than that which the module is for. The
/// assembler would refuse such a module, but it has not always seen it.
std::string why_not_for_target(const Module& module, std::string_view opcode);

}  // namespace conformance::ptx
