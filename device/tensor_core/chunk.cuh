// The chunked form of linear_attention. With G the running sum of a chunk's decays, S the state before it,
// and rows for tokens:
//
//   U = Solve (V - exp(G) K S),   O = exp(G) Q S + Scores U,   S <- exp(G_last) S + K' exp(G_last - G) U
//
// Scores[i][j] is exp(G_i - G_j) q_i.k_j for j <= i. With A[i][j] = beta_i exp(G_i - G_j) k_i.k_j for j < i,
// Solve is the inverse of I + A, times beta. The rules without beta have U = V.
#pragma once

#include "device/kernels/linear_attention.cuh"
#include "device/tensor_core/products.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {

inline constexpr int chunk_tokens = tile_rows;
inline constexpr int most_key_size = 128;
inline constexpr int chunk_threads = 128;

struct ChunkDecays {
  float since_start[chunk_tokens];
  float until_end[chunk_tokens];
};

/// All of a chunk that does not depend on the state.
template <class T>
struct Chunk {
  T solve[chunk_tokens * chunk_tokens];
  T scores[chunk_tokens * chunk_tokens];
  ChunkDecays decays;
};

/// A tensor whose elements are T or float32.
template <class T>
struct Mixed {
  void* data;
  bool is_wide;

  __device__ __forceinline__ float operator[](std::int64_t i) const {
    return is_wide ? static_cast<const float*>(data)[i] : to_float(static_cast<const T*>(data)[i]);
  }
};

/// A plane is one state of one batch row.
template <class T>
struct ChunkedRule {
  RecurrentSizes sizes;
  const T *query, *key, *value;
  // Both are null unless the rule uses them.
  Mixed<T> decay;
  const T* beta;
  Mixed<T> past, present;
  T* output;
  std::int64_t tokens;
  int chunk_count;
  // By plane, and then by chunk.
  Chunk<T>* chunks;
  bool* is_unfit;
  /// The planes with an unfit chunk, which are left to the recurrent kernel.
  bool* is_left;

  /// Where one chunk of a plane lies in the inputs.
  struct Place {
    std::int64_t first_token;
    int count, head;
  };
  __device__ __forceinline__ Place place(unsigned plane, int chunk) const {
    const std::int64_t done = std::int64_t{chunk} * chunk_tokens;
    return {plane / sizes.value_heads * tokens + done,
            static_cast<int>(lesser<std::int64_t>(tokens - done, chunk_tokens)),
            static_cast<int>(plane % sizes.value_heads)};
  }
  /// Of queries or keys, which have `heads`.
  __device__ __forceinline__ void start_loading(Tile<most_key_size> tile, const T* from, int heads,
                                                const Place& at) const {
    const std::int64_t pitch = std::int64_t{heads} * sizes.key_size;
    const std::int64_t head = at.head / (sizes.value_heads / heads);
    tile.start_loading<chunk_threads>(from + at.first_token * pitch + head * sizes.key_size, pitch, at.count,
                                      sizes.key_size);
  }
  __device__ __forceinline__ std::int64_t value_offset(const Place& at, int token) const {
    return ((at.first_token + token) * sizes.value_heads + at.head) * sizes.value_size;
  }
};

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
