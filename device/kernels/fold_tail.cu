#include "device/kernels/fold.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::fold {
namespace {

struct alignas(16) Announcement {
  volatile std::int64_t* record;  // Null if there is none.
  std::int64_t sequence;

  __device__ __forceinline__ void publish() const {
#ifdef __CUDA_ARCH__
    // Naming the address space spares the GPU from finding it out.
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(record), "l"(sequence) : "memory");
#else
    record[0] = sequence;
#endif
  }
};

/// Returns what the host has yet to be told.
__device__ __forceinline__ Announcement update_state(const Common& common, const std::int64_t* next_token,
                                                     int slot, std::int32_t* done) {
  const bool live = common.ctl[mute] == 0;
  const std::int64_t old_errors = common.ctl[error_bits];
  const std::int64_t steps = common.ctl[step_counter];
  const std::int64_t token = *next_token;
  const Ring ring{common.ptrs[0], common.ptrs[1]};
  const std::int64_t status = common.combined_status(common.own_status());
  const std::int64_t errors = old_errors | (status != 0 ? status_error : 0);
  const bool publishes = live && ring.is_valid() && steps > 0;
  common.carry_state_over();
  if (threadIdx.x % 32 != 0) return {};
  *done = publishes ? 1 : 0;
  if (live) common.new_ctl[error_bits] = publishes ? errors : old_errors | ring_error;
  if (live && !publishes) common.new_ctl[mute] = 1;
  if (!publishes) return {};
  if (slot >= 0) common.new_ctl[slot] = token;

  volatile std::int64_t* const record = ring.record_of(steps - 1);
  // Reading host memory is a round trip over the bus, and without errors there is nothing to add.
  if (errors == 0) return {record, steps};
  record[4] = record[4] | status | errors;
  __threadfence_system();
  Announcement{record, steps}.publish();
  return {};
}

/// The fence takes longer than all the rest, so warp 0 starts it at once, while warp 1 decides.
__global__ void fold_tail_kernel(Common common, const std::int64_t* next_token, int slot,
                                 std::int32_t* done) {
  CONFORMANCE_SHARED(Announcement, news, 1);
  prefetch(common.ctl, common.ptrs, common.status, next_token, done);
  await_predecessor();
  if (threadIdx.x >= 32) {
    const Announcement decided = update_state(common, next_token, slot, done);
    if (threadIdx.x == 32) news[0] = decided;
  } else if (threadIdx.x == 0) {
    __threadfence_system();
  }
  __syncthreads();
  const Announcement told = news[0];
  if (threadIdx.x == 0 && told.record != nullptr) told.publish();
}

void run(const CallView& call) {
  const std::int64_t slot = call.int_attribute("ctl_slot");
  require(slot == -1 || slot == first_draft || slot == 8 || slot == 9, "ctl_slot must be -1, 2, 8 or 9");
  const Common common = common_of(call, slot < control_words ? std::int64_t{control_words} : slot + 1);
  const TensorView token = int64_input(call, "next_token");
  require(token.size() == 1, "next_token must have one element");
  require(call.output("done").is(DType::int32, {1}), "done must be int32 [1]");
  launch(fold_tail_kernel, one_block(call, 2), common, token.data<std::int64_t>(), static_cast<int>(slot),
         call.output("done").data<std::int32_t>());
}

const Builtin<run> registration("fold_tail", {.updates_inputs = true});

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD::fold
