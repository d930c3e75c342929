// The detectors that see one launch at a time. Each adds itself to the watchers if it has anything to do.
#pragma once

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

void watch_for_races(const Launch& launch, Watchers& watchers);
void watch_for_unwritten_memory(const Launch& launch, Watchers& watchers);

inline constexpr std::array kernel_detectors{watch_for_races, watch_for_unwritten_memory};

}  // namespace conformance::ptx
