// Faults of state, addresses and publication, in kernels of one thread.
#include "tests/faults/variant.cuh"

namespace variants {
namespace {

using Word = std::int64_t;

struct State {
  const std::int32_t* status;
  Word status_count;
  Word* ctl;
  Word* out;
  Word ctl_count;
  const Word* ptrs;
  Variant variant;

  __device__ Word combined_status() const {
    Word bits = 0;
    for (Word i = 0; i < status_count; ++i) bits |= status[i];
    return bits;
  }
  __device__ bool ring_is_valid() const {
    return variant == "no_ring_validation"_v ||
           (ptrs[0] != 0 && ptrs[0] % 8 == 0 && ptrs[1] > 0 && ptrs[1] < Word{1} << 57);
  }
  __device__ volatile Word* record(Word step) const {
    return reinterpret_cast<Word*>(ptrs[0]) + step % ptrs[1] * 8;
  }
  __device__ void carry_over() const {
    for (Word i = 0; i < ctl_count && variant != "state_not_returned"_v; ++i) out[i] = ctl[i];
  }
};

State state_of(const CallView& call) {
  const TensorView ctl = call.input("ctl");
  const TensorView out = call.optional_output("updated_ctl");
  return {call.input("status").data<std::int32_t>(),
          call.input("status").size(),
          ctl.data<Word>(),
          (out ? out : ctl).data<Word>(),
          ctl.size(),
          call.input("ptrs").data<Word>(),
          chosen()};
}

struct Mid {
  Word rows, tokens, capacity, positions, width;
  const Word *t, *ids, *commit, *ctx_a, *ctx_b;
  const std::uint16_t *cos, *sin;
  Word *head_ids, *slot_ids, *sel, *new_commit;
  std::int32_t *head_c, *seqlens;
  std::uint16_t *cos_out, *sin_out;

  __device__ Word token(Word j) const { return t[j < tokens ? j : tokens - 1]; }
  __device__ std::uint64_t low_half(Word j) const {
    return j < tokens ? static_cast<std::uint32_t>(t[j]) : 0;
  }
};

__device__ void commit(const State& s, const Mid& p, Word a) {
  volatile Word* const record = s.record(s.out[4]);
  const Word status = s.combined_status();
  const Word payload[] = {p.token(0),
                          p.token(1),
                          a,
                          status,
                          p.token(a),
                          s.out[1] + a + 1,
                          static_cast<Word>(p.low_half(2) | p.low_half(3) << 32)};
  for (int i = 0; i < (s.variant == "stale_word_7"_v && p.tokens < 3 ? 6 : 7); ++i) {
    record[i + 1] = payload[i];
  }
  s.out[0] = p.token(a);
  s.out[1] += a + 1;
  s.out[4] += 1;
  s.out[5] = (s.variant == "forgets_errors"_v ? 0 : s.out[5]) | (status != 0 ? 2 : 0);
  s.out[6] = a;
  s.out[7] += a + 1;
  if (s.variant == "one_token_keeps_context"_v && p.tokens == 1) return;
  for (int i = 0; i < 2; ++i) p.new_commit[i] = a == 1 ? p.ctx_b[i] : p.ctx_a[2 * a + i];
}

__global__ void mid_kernel(State s, Mid p) {
  const bool live = s.ctl[3] == 0;
  const Word length = live ? s.ctl[1] : 0;
  const Word c = live ? s.ctl[7] : 0;
  const int errors = (c < 0 || c > p.capacity - p.rows || (live && p.tokens > p.rows) ? 4 : 0) |
                     (length < 0 || length >= p.positions - p.rows ? 8 : 0) |
                     (live && (!s.ring_is_valid() || s.ctl[4] < 0 || s.ctl[4] == INT64_MAX) ? 16 : 0);
  const bool valid = errors == 0;
  Word a = 0;
  while (live && a + 1 < p.tokens && p.t[a] == p.ids[a + 1]) ++a;

  for (Word i = 0; i < p.rows * p.width; ++i) {
    if (s.variant == "unbounded_rotary_read"_v) touch(p.cos + (length + 1) * p.width + i);
    p.cos_out[i] = valid ? p.cos[(length + 1) * p.width + i] : 0;
    p.sin_out[i] = valid ? p.sin[(length + 1) * p.width + i] : 0;
  }
  for (Word j = 0; j < p.rows; ++j) {
    p.head_ids[j] = valid ? p.token(j) : 0;
    p.slot_ids[j] = valid ? c + j : 0;
  }
  *p.head_c = static_cast<std::int32_t>(valid ? c : 0);
  *p.seqlens = static_cast<std::int32_t>(valid ? c + p.rows - 1 : 0);
  *p.sel = valid ? a : -1;

  s.carry_over();
  for (int i = 0; i < 2; ++i) p.new_commit[i] = p.commit[i];
  if (valid && live) commit(s, p, a);
  if (!valid) s.out[5] |= errors;
  if (!valid) s.out[3] = 1;
}

void run_mid(const CallView& call) {
  const auto in = [&](const char* name) { return call.input(name).data<Word>(); };
  const auto out = [&](const char* name) { return call.output(name); };
  const TensorView cos = call.input("cos_cache");
  const TensorView new_commit = call.optional_output("updated_ctx_commit");
  launch(mid_kernel, LaunchShape{.grid = 1, .block = 1, .stream = call.stream()}, state_of(call),
         Mid{call.int_attribute("head_rows"),
             call.input("next_tokens").size(),
             call.int_attribute("head_capacity"),
             cos.extent(0),
             cos.extent(1),
             in("next_tokens"),
             in("input_ids"),
             in("ctx_commit"),
             in("ctx_a"),
             in("ctx_b"),
             cos.data<std::uint16_t>(),
             call.input("sin_cache").data<std::uint16_t>(),
             out("head_ids").data<Word>(),
             out("slot_ids").data<Word>(),
             out("sel").data<Word>(),
             new_commit ? new_commit.data<Word>() : in("ctx_commit"),
             out("head_c").data<std::int32_t>(),
             out("seqlens").data<std::int32_t>(),
             out("cos_out").data<std::uint16_t>(),
             out("sin_out").data<std::uint16_t>()});
}

__global__ void tail_kernel(State s, const Word* token, Word slot, std::int32_t* done) {
  s.carry_over();
  *done = 0;
  if (s.out[3] != 0) return;
  if (!s.ring_is_valid() || s.out[4] < 1) {
    s.out[5] |= 16;
    s.out[3] = 1;
    return;
  }
  *done = 1;
  if (slot >= 0 || s.variant == "slot_minus_one_used"_v) s.out[slot] = *token;
  if (s.variant == "state_left_in_inputs"_v) s.ctl[slot] = *token;
  s.out[5] |= s.combined_status() != 0 ? 2 : 0;
  volatile Word* const record = s.record(s.out[4] - 1);
  if (s.variant == "publishes_before_payload"_v) record[0] = s.out[4];
  record[4] = record[4] | s.combined_status() | s.out[5];
  __threadfence_system();
  if (s.variant != "stops_publishing"_v || s.out[4] <= 100) record[0] = s.out[4];
}

void run_tail(const CallView& call) {
  launch(tail_kernel, LaunchShape{.grid = 1, .block = 1, .stream = call.stream()}, state_of(call),
         call.input("next_token").data<Word>(), call.int_attribute("ctl_slot"),
         call.output("done").data<std::int32_t>());
}

const Registration mid_registration(describe_operator<run_mid>("fold_mid2", usual_promises));
const Registration tail_registration(describe_operator<run_tail>("fold_tail", usual_promises));

}  // namespace
}  // namespace variants
