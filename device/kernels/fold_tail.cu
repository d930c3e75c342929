#include "device/kernels/fold.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::fold {
namespace {

__global__ void fold_tail_kernel(Common common, const std::int64_t* next_token, int slot,
                                 std::int32_t* done) {
  await_predecessor();
  const bool live = common.ctl[mute] == 0;
  const std::int64_t steps = common.ctl[step_counter];
  const std::int64_t old_errors = common.ctl[error_bits];
  const std::int64_t token = *next_token;
  const std::int64_t status = common.combined_status();
  const Ring ring = live ? Ring{common.ptrs[0], common.ptrs[1]} : Ring{};
  common.carry_state_over();
  if (threadIdx.x != 0) return;

  const bool publishes = ring.is_valid() && steps > 0;
  if (publishes) {
    const std::int64_t errors = old_errors | (status != 0 ? status_error : 0);
    volatile std::int64_t* const record = ring.record_of(steps - 1);
    // Reading host memory is a round trip over the bus, and without errors there is nothing to add.
    if (errors != 0) record[4] = record[4] | status | errors;
    __threadfence_system();
    record[0] = steps;
    if (slot >= 0) common.new_ctl[slot] = token;
    common.new_ctl[error_bits] = errors;
  } else if (live) {
    common.new_ctl[error_bits] = old_errors | ring_error;
    common.new_ctl[mute] = 1;
  }
  *done = publishes ? 1 : 0;
}

void run(const CallView& call) {
  const std::int64_t slot = call.int_attribute("ctl_slot");
  require(slot == -1 || slot == first_draft || slot == 8 || slot == 9, "ctl_slot must be -1, 2, 8 or 9");
  const Common common = common_of(call, slot < control_words ? std::int64_t{control_words} : slot + 1);
  const TensorView token = int64_input(call, "next_token");
  require(token.size() == 1, "next_token must have one element");
  require(call.output("done").is(DType::int32, {1}), "done must be int32 [1]");
  launch(fold_tail_kernel, one_warp(call), common, token.data<std::int64_t>(), static_cast<int>(slot),
         call.output("done").data<std::int32_t>());
}

const Builtin<run> registration("fold_tail");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD::fold
