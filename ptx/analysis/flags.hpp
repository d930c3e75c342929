// A volatile load may poll a flag, which needs no order, or fetch data, which does.
#pragma once

#include "ptx/syntax/module.hpp"

namespace conformance::ptx {

/// Whether the value that this load gives may come to decide anything.
bool may_load_a_flag(const Function& function, const Statement& load, bool is_float);

}  // namespace conformance::ptx
