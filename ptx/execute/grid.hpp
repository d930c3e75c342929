#pragma once

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

/// Runs every block to its end. Throws Finding.
void run_grid(Launch& launch);

}  // namespace conformance::ptx
