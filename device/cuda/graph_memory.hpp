// Freed device memory mostly stays mapped, so a replay that uses it shows nothing. The graph is asked
// instead.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <set>

namespace conformance::cuda {

/// The driver's numbers for the allocations that the graph's kernel arguments, fills and copies point into. A
/// driver older than 12.4 does not give the kernels'.
std::set<std::uint64_t> allocations_of(cudaGraph_t graph);

}  // namespace conformance::cuda
