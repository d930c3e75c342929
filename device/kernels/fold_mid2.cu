#include "device/kernels/fold.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::fold {
namespace {

constexpr int max_rows = 4;

struct Mid {
  Common common;
  int rows;
  int token_count;
  std::uint64_t last_head;  ///< The largest valid c.
  std::uint64_t lengths;    ///< How many values of L are valid.
  std::int64_t width;
  const std::int64_t *next_tokens, *input_ids, *ctx_commit, *ctx_a, *ctx_b;
  const std::uint16_t *cos_cache, *sin_cache;  // As bits, so that NaN payloads survive.
  std::int64_t *head_ids, *slot_ids, *sel, *new_ctx_commit;
  std::int32_t *head_c, *seqlens;
  std::uint16_t *cos_out, *sin_out;
};

enum Job : std::uint8_t { record_job, state_job, head_job, first_rotary_job, jobs = first_rotary_job + 4 };
constexpr int rotary_threads = (jobs - first_rotary_job) * 32;

/// What every warp needs to know of the state on entry.
struct Entry {
  __device__ __forceinline__ explicit Entry(const Mid& p) {
    const std::int64_t* const ctl = p.common.ctl;
    const std::int64_t stored_length = ctl[committed_length];
    const std::int64_t stored_head = ctl[head_length];
    step = ctl[step_counter];
    errors = ctl[error_bits];
    ring = {p.common.ptrs[0], p.common.ptrs[1]};
    live = ctl[mute] == 0;
    length = live ? stored_length : 0;
    head = live ? stored_head : 0;
  }

  // As unsigned, a negative value is beyond every limit.
  __device__ __forceinline__ bool has_rows(const Mid& p) const {
    return static_cast<std::uint64_t>(length) < p.lengths;
  }
  __device__ __forceinline__ int raised(const Mid& p) const {
    return (static_cast<std::uint64_t>(head) > p.last_head || (live && p.token_count > p.rows) ? head_error
                                                                                               : 0) |
           (has_rows(p) ? 0 : length_error) |
           (live && (!ring.is_valid() || static_cast<std::uint64_t>(step) >= INT64_MAX) ? ring_error : 0);
  }

  bool live;
  std::int64_t length, head, step, errors;
  Ring ring{};
};

/// Lane j holds token j, or the last one, and the draft that it must match.
struct Tokens {
  __device__ __forceinline__ Tokens(const Mid& p, int lane)
      : has_draft(lane + 1 < p.token_count && lane + 1 < p.rows),
        own(p.next_tokens[lane < p.token_count ? lane : p.token_count - 1]),
        draft(p.input_ids[has_draft ? lane + 1 : 0]) {}

  __device__ __forceinline__ int accepted() const {
    return __ffs(static_cast<int>(~__ballot_sync(full_warp, has_draft && own == draft ? 1 : 0))) - 1;
  }
  __device__ __forceinline__ std::int64_t at(int j) const { return __shfl_sync(full_warp, own, j); }

  bool has_draft;
  std::int64_t own, draft;
};

__device__ __forceinline__ void write_record(const Mid& p, const Entry& in, const Tokens& tokens,
                                             std::int64_t status, int lane) {
  const int a = tokens.accepted();
  const std::int64_t token = tokens.at(lane == 5 ? a : lane == 7 ? 2 : lane - 1);
  const std::int64_t fourth = tokens.at(3);
  const std::uint64_t halves = (p.token_count > 2 ? static_cast<std::uint32_t>(token) : 0U) |
                               (p.token_count > 3 ? static_cast<std::uint64_t>(fourth) << 32 : 0U);
  const std::int64_t word = lane == 3   ? a
                            : lane == 4 ? status
                            : lane == 6 ? in.length + a + 1
                            : lane == 7 ? static_cast<std::int64_t>(halves)
                                        : token;
  if (lane >= 1 && lane < 8) in.ring.record_of(in.step)[lane] = word;
}

__device__ __forceinline__ void write_state(const Mid& p, const Entry& in, const Tokens& tokens,
                                            std::int64_t status, int raised, int lane) {
  const int a = tokens.accepted();
  const std::int64_t pending = tokens.at(a);
  p.common.carry_state_over();
  if (lane != 0) return;
  std::int64_t* const out = p.common.new_ctl;
  if (raised != 0) {
    out[mute] = 1;
    out[error_bits] = in.errors | raised;
  } else if (in.live) {
    out[pending_token] = pending;
    out[committed_length] = in.length + a + 1;
    out[step_counter] = in.step + 1;
    out[error_bits] = in.errors | (status != 0 ? status_error : 0);
    out[accepted_count] = a;
    out[head_length] = in.head + a + 1;
  }
}

/// Lanes 2a and 2a + 1 bring the context for each a, and lanes 8 and 9 the old one.
__device__ __forceinline__ const std::int64_t* context_of(const Mid& p, int lane) {
  return lane >= 8       ? p.ctx_commit + lane % 2
         : lane / 2 == 1 ? p.ctx_b + lane % 2
                         : p.ctx_a + (lane / 2 < p.rows ? lane : 0);
}

__device__ __forceinline__ void write_head(const Mid& p, const Entry& in, const Tokens& tokens,
                                           std::int64_t contexts, bool valid, int lane) {
  const int a = in.live ? tokens.accepted() : 0;
  const std::int64_t context = __shfl_sync(full_warp, contexts, (valid && in.live ? 2 * a : 8) + lane % 2);
  if (lane < 2) p.new_ctx_commit[lane] = context;
  if (lane < p.rows) {
    p.head_ids[lane] = valid ? tokens.own : 0;
    p.slot_ids[lane] = valid ? in.head + lane : 0;
  }
  if (lane != 0) return;
  *p.head_c = valid ? static_cast<std::int32_t>(in.head) : 0;
  *p.seqlens = valid ? static_cast<std::int32_t>(in.head) + p.rows - 1 : 0;
  *p.sel = valid ? a : -1;
}

__global__ void fold_mid2_kernel(Mid p) {
  const auto lane = static_cast<int>(threadIdx.x % 32);
  const auto job = static_cast<int>(threadIdx.x / 32);
  const int first = static_cast<int>(threadIdx.x) - first_rotary_job * 32;
  const std::int64_t count = p.rows * p.width;
  const std::int64_t* const context = context_of(p, lane);
  if (lane == 0) {
    prefetch(p.common.ctl, p.common.ptrs, p.next_tokens, p.input_ids, context, p.cos_cache, p.sin_cache);
    prefetch(p.head_ids, p.slot_ids, p.sel, p.head_c, p.seqlens, p.cos_out, p.sin_out);
  }
  await_predecessor(context);

  const Tokens tokens(p, lane);
  const std::int64_t contexts = *context;
  const std::int32_t own_status = p.common.own_status();
  const Entry in(p);
  __syncwarp();  // Keeps nvcc from moving any of those loads behind the next ones.

  // The only loads that depend on others. They need not wait for the other errors to be known.
  const std::uint64_t source =
      std::uint64_t{static_cast<std::uint32_t>(in.length) + 1} * static_cast<std::uint32_t>(p.width);
  const bool copies = first >= 0 && first < count && in.has_rows(p);
  const std::uint16_t cos = copies ? p.cos_cache[source + first] : 0;
  const std::uint16_t sin = copies ? p.sin_cache[source + first] : 0;
  const int raised = in.raised(p);
  const bool valid = raised == 0;
  __syncthreads();  // The state may now be overwritten.

  if (job == record_job) {
    if (valid && in.live) write_record(p, in, tokens, p.common.combined_status(own_status), lane);

  } else if (job == state_job) {
    write_state(p, in, tokens, p.common.combined_status(own_status), raised, lane);
  } else if (job == head_job) {
    write_head(p, in, tokens, contexts, valid, lane);
  } else if (first < count) {
    p.cos_out[first] = valid ? cos : 0;
    p.sin_out[first] = valid ? sin : 0;
    CONFORMANCE_KEEP_LOOP
    for (std::int64_t i = std::int64_t{first} + rotary_threads; i < count; i += rotary_threads) {
      p.cos_out[i] = valid ? p.cos_cache[source + i] : 0;
      p.sin_out[i] = valid ? p.sin_cache[source + i] : 0;
    }
  }
}

void run(const CallView& call) {
  const std::int64_t rows = call.int_attribute("head_rows");
  const std::int64_t capacity = call.int_attribute("head_capacity");
  require(rows >= 2 && rows <= max_rows, "head_rows must be 2 to 4");
  require(capacity >= rows && capacity <= int32_limit, "head_capacity must be head_rows to 2^31 - 1");
  const Common common = common_of(call, rows == 2 ? 8 : 16);

  const TensorView tokens = int64_input(call, "next_tokens");
  const TensorView ids = int64_input(call, "input_ids");
  const TensorView commit = int64_input(call, "ctx_commit");
  const TensorView ctx_a = int64_input(call, "ctx_a");
  const TensorView ctx_b = int64_input(call, "ctx_b");
  const TensorView cos = call.input("cos_cache");
  const TensorView new_commit = call.optional_output("updated_ctx_commit");
  require(tokens.size() >= 1 && tokens.size() <= int32_limit && ids.size() >= tokens.size(),
          "next_tokens must have 1 to 2^31 - 1 elements, and input_ids as many");
  require(commit.size() == 2 && ctx_b.size() == 2 && ctx_a.size() >= (rows == 2 ? 2 : 2 * rows),
          "a context has the wrong size");
  require(cos.rank() == 2 && cos.dtype() == DType::bfloat16 && call.input("sin_cache").is_like(cos),
          "the caches must both be bfloat16 [P, W]");
  require(cos.size() > 0 && cos.extent(0) <= int32_limit && cos.extent(1) <= int32_limit,
          "P and W must be 1 to 2^31 - 1");
  require(!new_commit == !call.optional_output("updated_ctl"), "the state outputs come together");

  const auto output = [&](const char* name, DType dtype, const std::vector<std::int64_t>& shape) {
    if (!call.output(name).is(dtype, shape)) {
      throw Rejected(std::string(name) + " has the wrong type or shape");
    }
    return call.output(name);
  };
  const std::vector<std::int64_t> head_shape{1, rows, cos.extent(1)};
  using Word = std::int64_t;
  launch(fold_mid2_kernel, one_block(call, jobs),
         Mid{common,
             static_cast<int>(rows),
             static_cast<int>(tokens.size()),
             static_cast<std::uint64_t>(capacity - rows),
             static_cast<std::uint64_t>(cos.extent(0) > rows ? cos.extent(0) - rows : 0),
             cos.extent(1),
             tokens.data<Word>(),
             ids.data<Word>(),
             commit.data<Word>(),
             ctx_a.data<Word>(),
             ctx_b.data<Word>(),
             cos.data<std::uint16_t>(),
             call.input("sin_cache").data<std::uint16_t>(),
             output("head_ids", DType::int64, {1, rows}).data<Word>(),
             output("slot_ids", DType::int64, {1, rows}).data<Word>(),
             output("sel", DType::int64, {1}).data<Word>(),
             state_destination(commit, new_commit),
             output("head_c", DType::int32, {1}).data<std::int32_t>(),
             output("seqlens", DType::int32, {1}).data<std::int32_t>(),
             output("cos_out", DType::bfloat16, head_shape).data<std::uint16_t>(),
             output("sin_out", DType::bfloat16, head_shape).data<std::uint16_t>()});
}

const Builtin<run> registration("fold_mid2", {.updates_inputs = true});

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD::fold
