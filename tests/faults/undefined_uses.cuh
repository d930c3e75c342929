// Uses of CUDA that a GPU refuses or leaves undefined. Each is made beside a right result, which it leaves
// alone.
#pragma once

#include "tests/faults/variant.cuh"

namespace variants {

static __global__ void __launch_bounds__(64) undefined_use_kernel(const char* source, Variant variant) {
  constexpr unsigned all_lanes = 0xFFFFFFFFU;
  if (variant == "shuffle_width_24"_v) __shfl_sync(all_lanes, 1, 0, 24);
  if (variant == "shuffle_meets_syncwarp"_v && threadIdx.x % 2 == 0) __shfl_sync(all_lanes, 1, 0);
  if (variant == "shuffle_meets_syncwarp"_v && threadIdx.x % 2 == 1) __syncwarp();
  if (variant == "syncwarp_leaves_itself_out"_v && threadIdx.x < 17) __syncwarp(0xFFFF);
  if (variant == "passes_host_pointer"_v) touch(source);
  if (variant == "misaligned_cast"_v) {
    const std::uint64_t dropped = *reinterpret_cast<const volatile std::uint64_t*>(source);
    static_cast<void>(dropped);
  }
}

inline void make_undefined_use(const TensorView& input, void* stream) {
  const Variant variant = chosen();
  alignas(8) static const char on_host[8] = {};
  const char* source =
      variant == "passes_host_pointer"_v ? on_host : static_cast<const char*>(input.data<void>());
  if (variant == "host_reads_device_memory"_v) static_cast<void>(*static_cast<const volatile char*>(source));
  const bool launches = variant == "shuffle_width_24"_v || variant == "shuffle_meets_syncwarp"_v ||
                        variant == "syncwarp_leaves_itself_out"_v || variant == "passes_host_pointer"_v ||
                        variant == "exceeds_launch_bounds"_v ||
                        (variant == "misaligned_cast"_v && input.size() >= 4);
  if (!launches) return;
  launch(undefined_use_kernel,
         LaunchShape{.grid = 1, .block = variant == "exceeds_launch_bounds"_v ? 65U : 64U, .stream = stream},
         source, variant);
}

}  // namespace variants
