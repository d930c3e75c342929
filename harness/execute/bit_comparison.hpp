#pragma once

#include "harness/execute/worker_resources.hpp"
#include "reports/result.hpp"

namespace conformance {

/// Compares each tensor of `first` with the one of its name in `second`, element by element in row-major
/// order.
Identity compare_bits(WorkerResources& worker, const Tensors& first, const Tensors& second);

Difference difference_at(const std::string& name, const Tensor& a, const Tensor& b, std::int64_t index);

/// Such as "12 of 4096 elements (0.29%) differ".
std::string describe(const Identity& identity);

}  // namespace conformance
