// How a run is spread over machines and GPUs.
#pragma once

#include "harness/case/case.hpp"
#include "reports/result.hpp"

namespace conformance {

/// An estimate in elements, with a call's own overhead counted as some thousands of them.
double cost_of(const Case& item);

/// I/N, or auto or auto/N for a scheduler's variables. Throws UsageError.
Shard parse_shard(const std::string& text);

/// The same on every machine, and balanced by estimated cost. Fills in the rest of `shard`.
std::vector<Case> take_shard(std::vector<Case> cases, Shard& shard);

/// Entry `n` of CUDA_VISIBLE_DEVICES, which may be null.
std::string nth_visible_gpu(const char* visible, int n);

}  // namespace conformance
