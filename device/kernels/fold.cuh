// What fold_mid2 and fold_tail share. Each is one block, and its time is the length of its longest chain of
// instructions, so every warp has a job of its own.
#pragma once

#include "device/kernels/indexing.cuh"
#include "device/kernels/overlap.cuh"
#include "device/kernels/warp.cuh"

namespace conformance::inline CONFORMANCE_BUILD::fold {

enum ControlWord : std::uint8_t {
  pending_token,
  committed_length,
  first_draft,
  mute,
  step_counter,
  error_bits,
  accepted_count,
  head_length,
  control_words
};
enum ErrorBit : std::uint8_t { status_error = 2, head_error = 4, length_error = 8, ring_error = 16 };

struct Common {
  const std::int32_t* status;
  int status_count;
  const std::int64_t* ctl;
  std::int64_t* new_ctl;  ///< May be `ctl`.
  std::int64_t ctl_count;
  const std::int64_t* ptrs;

  /// This lane's first status value, so that its load can go out with the others.
  __device__ __forceinline__ std::int32_t own_status() const {
    return static_cast<int>(threadIdx.x % 32) < status_count ? status[threadIdx.x % 32] : 0;
  }

  __device__ __forceinline__ std::int64_t combined_status(std::int32_t own) const {
    CONFORMANCE_KEEP_LOOP
    for (std::int64_t i = threadIdx.x % 32 + 32; i < status_count; i += 32) own |= status[i];
    return warp_or(own);
  }

  /// By one warp, after the last read of `ctl`. Its lane 0 may then write the words that change.
  __device__ __forceinline__ void carry_state_over() const {
    CONFORMANCE_KEEP_LOOP
    for (std::int64_t i = threadIdx.x % 32; i < ctl_count && new_ctl != ctl; i += 32) new_ctl[i] = ctl[i];
    __syncwarp();
  }
};

struct Ring {
  std::int64_t address;
  std::int64_t records;

  __device__ __forceinline__ bool is_valid() const {
    return address != 0 && (address & 7) == 0 && records > 0 && records >> 57 == 0;
  }
  __device__ __forceinline__ std::int64_t* record_of(std::int64_t step) const {
    const std::int64_t index = (records & (records - 1)) == 0 ? step & (records - 1) : step % records;
    return reinterpret_cast<std::int64_t*>(address) + index * 8;
  }
};

inline TensorView int64_input(const CallView& call, const char* name) {
  const TensorView tensor = call.input(name);
  if (tensor.dtype() != DType::int64) throw Rejected(std::string(name) + " must be int64");
  return tensor;
}

/// Where the new state goes: the explicit output, or else the input itself.
inline std::int64_t* state_destination(const TensorView& input, const TensorView& output) {
  if (!output) return input.data<std::int64_t>();
  require(output.is_like(input), "a state output must be like its input");
  const auto from = reinterpret_cast<std::uintptr_t>(input.data<void>());
  const auto to = reinterpret_cast<std::uintptr_t>(output.data<void>());
  require(from == to || from + input.bytes() <= to || to + input.bytes() <= from,
          "a state output must be its input or not overlap it");
  return output.data<std::int64_t>();
}

inline Common common_of(const CallView& call, std::int64_t least_words) {
  const TensorView status = call.input("status");
  const TensorView ctl = int64_input(call, "ctl");
  const TensorView ptrs = int64_input(call, "ptrs");
  require(status.dtype() == DType::int32 && status.size() <= int32_limit,
          "status must be at most 2^31 - 1 int32 values");
  require(ctl.size() >= least_words, "ctl has too few words");
  require(ptrs.size() == 2, "ptrs must hold an address and a record count");
  return {status.data<std::int32_t>(),
          static_cast<int>(status.size()),
          ctl.data<std::int64_t>(),
          state_destination(ctl, call.optional_output("updated_ctl")),
          ctl.size(),
          ptrs.data<std::int64_t>()};
}

inline LaunchShape one_block(const CallView& call, unsigned warps) {
  return {.grid = 1, .block = 32 * warps, .stream = call.stream(), .early_start = true};
}

}  // namespace conformance::inline CONFORMANCE_BUILD::fold
