// The kernels that the CUDA runtime itself runs: batched writes and comparisons, fills, and the benchmark's
// yardsticks.
#pragma once

#include <span>

#include "device/runtime/runtime.hpp"

namespace conformance::cuda {

void enqueue_writes(std::span<const Span> spans, void* stream);
/// Lets its successor start, and then sleeps for some tens of microseconds before it writes.
void enqueue_slow_writes(std::span<const Span> spans, void* stream);
void enqueue_strided_copies(std::span<const StridedCopy> copies, void* stream);

/// Lowers `first_differences[i]` to the offset of the first unexpected byte of `spans[i]`.
void enqueue_comparisons(std::span<const Span> spans, unsigned long long* first_differences,
                         bool* any_difference, void* stream);

/// Both are for the three kernel float types.
void enqueue_random_fill(std::byte* to, std::int64_t count, const RandomFill& fill, std::uint64_t key,
                         void* stream);
void enqueue_difference_count(const std::byte* a, const std::byte* b, DType dtype, std::int64_t count,
                              Differences* found, void* stream);

void enqueue_copy(std::byte* to, const std::byte* from, std::size_t bytes, int variant, void* stream);
void enqueue_empty(bool early_start, void* stream);

/// Waits for the device, and throws the DeviceFault of an earlier kernel if there is one.
void throw_pending_fault();

}  // namespace conformance::cuda
