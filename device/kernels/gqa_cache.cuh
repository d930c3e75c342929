// The first stage of group_query_attention: rotating the new tokens and building the present tensors.
#pragma once

#include "device/kernels/gqa_shape.cuh"
#include "device/kernels/rotation.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

template <class T>
struct NewTokens {
  const T* query;
  const T* key;
  const T* value;
  // Elements from one token to the next.
  std::int64_t query_pitch;
  std::int64_t kv_pitch;
  const std::int32_t* last_rows;
  const std::int64_t* ids;
  Rotation<T> rotation;
  /// (B, K, S, N / K, H), so that those of one key head are neighbours. Null if they are not wanted.
  float* queries;
  T* present_key;
  T* present_value;

  __host__ __device__ std::int64_t skipped_heads(const GqaShape& shape) const {
    return queries == nullptr ? shape.heads : 0;
  }
};

template <class T, int Width>
__global__ void __launch_bounds__(256) append_kernel(const GqaShape shape, const NewTokens<T> fresh) {
  const std::int64_t items_per_head = shape.head_size / (std::int64_t{2} * Width);
  const std::int64_t all_heads = shape.heads + 2 * shape.kv_heads - fresh.skipped_heads(shape);
  const std::int64_t pair = flat_index() % items_per_head * Width;
  const std::int64_t token = flat_index() / items_per_head / all_heads;
  const std::int64_t row = token / shape.tokens;
  const std::int64_t step = token % shape.tokens;
  std::int64_t head = flat_index() / items_per_head % all_heads + fresh.skipped_heads(shape);
  const int kind = head < shape.heads ? 0 : head < shape.heads + shape.kv_heads ? 1 : 2;
  if (kind > 0) head -= shape.heads + (kind - 1) * shape.kv_heads;
  await_predecessor();
  if (row >= shape.batch) return;

  const auto columns = fresh.rotation.template columns_of<Width>(pair);
  const T* source = (kind == 0 ? fresh.query + token * fresh.query_pitch
                               : (kind == 1 ? fresh.key : fresh.value) + token * fresh.kv_pitch) +
                    head * shape.head_size;
  Pack<T, Width> first = load_pack<Width>(source + columns.first);
  Pack<T, Width> second = load_pack<Width>(source + columns.second);
  const std::int64_t past = shape.past_length(fresh.last_rows[row]);
  if (past < 0) return;
  const std::uint64_t position = fresh.ids == nullptr   ? past + step
                                 : shape.first_prompt() ? static_cast<std::uint64_t>(fresh.ids[0]) + step
                                                        : fresh.ids[token];
  if (kind < 2) fresh.rotation.apply(position, pair, first, second);

  if (kind == 0) {
    const std::int64_t plane = row * shape.kv_heads + head / shape.group();
    float* target = fresh.queries +
                    ((plane * shape.tokens + step) * shape.group() + head % shape.group()) * shape.head_size;
    CONFORMANCE_UNROLL
    for (int i = 0; i < Width; ++i) {
      target[columns.first + i] = first[i];
      target[columns.second + i] = second[i];
    }
  } else {
    // A padding token has no page.
    if (shape.block_table != nullptr && step > fresh.last_rows[row]) return;
    const std::int64_t cache_row = shape.cache_row(row, head, past + step);
    if (cache_row < 0) return;
    T* target = (kind == 1 ? fresh.present_key : fresh.present_value) + cache_row * shape.head_size;
    store_pack(target + columns.first, first);
    store_pack(target + columns.second, second);
  }
}

/// For a present tensor with a buffer of its own: the past rows, and zeros after the new ones.
template <class T, int Width>
__global__ void __launch_bounds__(256)
    carry_kernel(const GqaShape shape, const std::int32_t* last_rows, const T* past, T* present) {
  const std::int64_t index = flat_index() * Width;
  const std::int64_t plane = index / (shape.present_rows() * shape.head_size);
  const std::int64_t offset = index % (shape.present_rows() * shape.head_size);
  await_predecessor();
  if (plane >= shape.batch * shape.kv_heads) return;
  const std::int64_t kept = shape.past_length(last_rows[plane / shape.kv_heads]);
  if (kept < 0) return;
  if (offset < kept * shape.head_size) {
    store_pack(present + index, load_pack<Width>(past + plane * shape.past_rows * shape.head_size + offset));
  } else if (offset >= (kept + shape.tokens) * shape.head_size) {
    store_pack(present + index, Pack<T, Width>{});
  }
}

}  // namespace conformance::inline CONFORMANCE_BUILD
