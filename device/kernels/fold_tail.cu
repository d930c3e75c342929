#include "device/kernels/fold.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::fold {
namespace {

struct Announcement {
  std::int64_t* record;  // Null if there is none.
  std::int64_t sequence;
  std::int64_t new_bits;
};

/// The caller has already fenced the payload that earlier kernels wrote.
__device__ __forceinline__ void publish(const Announcement& news) {
  if (news.record == nullptr) return;
  volatile std::int64_t* const record = news.record;
  // Reading host memory is a round trip over the bus, and without errors there is nothing to add.
  if (news.new_bits != 0) {
    record[4] = record[4] | news.new_bits;
    __threadfence_system();
  }
  record[0] = news.sequence;
}

/// The fence takes longer than all the rest, so warp 0 starts it at once, while warp 1 decides.
__global__ void fold_tail_kernel(Common common, const std::int64_t* next_token, int slot,
                                 std::int32_t* done) {
  CONFORMANCE_SHARED(Announcement, news, 1);
  const bool decides = threadIdx.x >= 32;
  bool live = false;
  std::int64_t old_errors = 0;
  std::int64_t errors = 0;
  std::int64_t token = 0;
  await_predecessor();
  if (decides) {
    live = common.ctl[mute] == 0;
    old_errors = common.ctl[error_bits];
    token = *next_token;
    const std::int64_t steps = common.ctl[step_counter];
    const std::int64_t status = common.combined_status();
    const Ring ring = live ? Ring{common.ptrs[0], common.ptrs[1]} : Ring{};
    errors = old_errors | (status != 0 ? status_error : 0);
    if (threadIdx.x == 32)
      news[0] = {ring.is_valid() && steps > 0 ? ring.record_of(steps - 1) : nullptr, steps, status | errors};
  } else if (threadIdx.x == 0) {
    __threadfence_system();
  }
  __syncthreads();

  if (threadIdx.x == 0) publish(news[0]);
  if (decides) common.carry_state_over();
  if (threadIdx.x != 32) return;
  const bool publishes = news[0].record != nullptr;
  *done = publishes ? 1 : 0;
  if (live) common.new_ctl[error_bits] = publishes ? errors : old_errors | ring_error;
  if (live && !publishes) common.new_ctl[mute] = 1;
  if (publishes && slot >= 0) common.new_ctl[slot] = token;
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

const Builtin<run> registration("fold_tail");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD::fold
