// Runs a case through its references alone, which works when every result is exact.
#pragma once

#include <functional>

#include "harness/case/case.hpp"

namespace conformance {

/// Runs all the case's steps `replays` times over, and calls `after_node(step, scope)` after every node, with
/// steps counted on across replays. Returns the last tensors. Throws InvalidCase, also for an address that is
/// not owned.
Tensors run_on_references(const Case& item, std::uint64_t seed, std::int64_t replays,
                          const std::function<void(std::int64_t step, const Tensors& scope)>& after_node);

}  // namespace conformance
