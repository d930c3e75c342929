#pragma once

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

/// Until every lane waits or has exited. Returns whether any ran.
bool run_warp(Warp& warp);

}  // namespace conformance::ptx
