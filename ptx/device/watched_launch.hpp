// Runs a launch under the detectors, by the quickest way that finds the same.
#pragma once

#include "ptx/detectors/stream_races.hpp"

namespace conformance::ptx {

/// `races` is null if none are looked for between streams. The launch's own watchers may see it begin again.
void run_watched(Launch& launch, StreamRaces* races);

}  // namespace conformance::ptx
