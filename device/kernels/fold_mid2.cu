#include "device/kernels/fold.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::fold {
namespace {

constexpr int max_rows = 4;

struct Mid {
  Common common;
  int rows;
  int token_count;
  std::int64_t head_capacity;
  std::int64_t positions;
  std::int64_t width;
  const std::int64_t *next_tokens, *input_ids, *ctx_commit, *ctx_a, *ctx_b;
  const std::uint16_t *cos_cache, *sin_cache;  // As bits, so that NaN payloads survive.
  std::int64_t *head_ids, *slot_ids, *sel, *new_ctx_commit;
  std::int32_t *head_c, *seqlens;
  std::uint16_t *cos_out, *sin_out;
};

/// Up to four elements of both caches per lane, from element `first` of the head's rows on.
struct RotaryPiece {
  static constexpr int depth = 4;
  static constexpr int elements = 32 * depth;
  std::uint16_t cos[depth] = {};
  std::uint16_t sin[depth] = {};

  __device__ __forceinline__ void load(const Mid& p, std::int64_t row, std::int64_t first) {
    CONFORMANCE_UNROLL
    for (int k = 0; k < depth; ++k) {
      const std::int64_t i = first + threadIdx.x + std::int64_t{32} * k;
      if (i >= p.rows * p.width) continue;
      cos[k] = p.cos_cache[row * p.width + i];
      sin[k] = p.sin_cache[row * p.width + i];
    }
  }

  __device__ __forceinline__ void store(const Mid& p, std::int64_t first, bool valid) const {
    CONFORMANCE_UNROLL
    for (int k = 0; k < depth; ++k) {
      const std::int64_t i = first + threadIdx.x + std::int64_t{32} * k;
      if (i >= p.rows * p.width) continue;
      p.cos_out[i] = valid ? cos[k] : 0;
      p.sin_out[i] = valid ? sin[k] : 0;
    }
  }
};

/// Without indexing, which would move the array out of registers.
__device__ __forceinline__ std::int64_t pick(const std::int64_t (&t)[max_rows], int j) {
  return j == 0 ? t[0] : j == 1 ? t[1] : j == 2 ? t[2] : t[3];
}

__global__ void fold_mid2_kernel(Mid p) {
  const auto lane = static_cast<int>(threadIdx.x);
  const std::int64_t* const ctl = p.common.ctl;
  await_predecessor();

  // First everything that depends on nothing else, so that these loads overlap.
  const bool live = ctl[mute] == 0;
  const std::int64_t stored_length = ctl[committed_length];
  const std::int64_t stored_head = ctl[head_length];
  const std::int64_t step = ctl[step_counter];
  const std::int64_t old_errors = ctl[error_bits];
  std::int64_t t[max_rows];
  std::int64_t drafts[max_rows];
  CONFORMANCE_UNROLL
  for (int j = 0; j < max_rows; ++j) {
    t[j] = p.next_tokens[j < p.token_count ? j : p.token_count - 1];
    drafts[j] = p.input_ids[j < p.token_count ? j : 0];
  }
  const std::int64_t status = p.common.combined_status();

  int a = 0;
  CONFORMANCE_UNROLL
  for (int j = 1; j < max_rows; ++j)
    a += live && a == j - 1 && j < p.token_count && j < p.rows && t[j - 1] == drafts[j] ? 1 : 0;
  const std::int64_t length = live ? stored_length : 0;
  const std::int64_t head = live ? stored_head : 0;
  const bool rows_exist = length >= 0 && length < p.positions - p.rows;
  const Ring ring = live ? Ring{p.common.ptrs[0], p.common.ptrs[1]} : Ring{};
  const std::int64_t old_context = p.ctx_commit[lane & 1];
  const std::int64_t context = a == 1 ? p.ctx_b[lane & 1] : p.ctx_a[2 * a + (lane & 1)];
  RotaryPiece piece;
  if (rows_exist) piece.load(p, length + 1, 0);

  const int raised =
      (head < 0 || head > p.head_capacity - p.rows || (live && p.token_count > p.rows) ? head_error : 0) |
      (rows_exist ? 0 : length_error) |
      (live && (!ring.is_valid() || step < 0 || step == INT64_MAX) ? ring_error : 0);
  const bool valid = raised == 0;
  const bool commits = valid && live;
  p.common.carry_state_over();

  if (commits && lane >= 1 && lane < 8) {
    const auto low_half = [&](int j) {
      return j < p.token_count ? static_cast<std::uint64_t>(t[j]) & 0xFFFFFFFF : 0;
    };
    ring.record_of(step)[lane] = lane == 1   ? t[0]
                                 : lane == 2 ? t[1]
                                 : lane == 3 ? a
                                 : lane == 4 ? status
                                 : lane == 5 ? pick(t, a)
                                 : lane == 6 ? length + a + 1
                                             : static_cast<std::int64_t>(low_half(2) | low_half(3) << 32);
  }
  if (lane < 2) p.new_ctx_commit[lane] = commits ? context : old_context;
  if (lane < p.rows) {
    p.head_ids[lane] = valid ? pick(t, lane) : 0;
    p.slot_ids[lane] = valid ? head + lane : 0;
  }
  if (lane == 0) {
    std::int64_t* const out = p.common.new_ctl;
    *p.head_c = valid ? static_cast<std::int32_t>(head) : 0;
    *p.seqlens = valid ? static_cast<std::int32_t>(head + p.rows - 1) : 0;
    *p.sel = valid ? a : -1;
    if (!valid) out[mute] = 1;
    if (!valid || live) out[error_bits] = old_errors | (!valid ? raised : status != 0 ? status_error : 0);
    if (commits) {
      out[pending_token] = pick(t, a);
      out[committed_length] = length + a + 1;
      out[step_counter] = step + 1;
      out[accepted_count] = a;
      out[head_length] = head + a + 1;
    }
  }
  piece.store(p, 0, valid);
  for (std::int64_t first = RotaryPiece::elements; first < p.rows * p.width; first += RotaryPiece::elements) {
    if (valid) piece.load(p, length + 1, first);
    piece.store(p, first, valid);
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
    if (!call.output(name).is(dtype, shape))
      throw Rejected(std::string(name) + " has the wrong type or shape");
    return call.output(name);
  };
  const std::vector<std::int64_t> head_shape{1, rows, cos.extent(1)};
  using Word = std::int64_t;
  launch(fold_mid2_kernel, one_warp(call),
         Mid{common,
             static_cast<int>(rows),
             static_cast<int>(tokens.size()),
             capacity,
             cos.extent(0),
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

const Builtin<run> registration("fold_mid2");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD::fold
