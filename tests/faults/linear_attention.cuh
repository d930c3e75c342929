#pragma once

#include "tests/faults/sequences.cuh"
#include "tests/faults/state_window.cuh"

namespace variants {

template <class T>
struct Recurrence {
  const T *query, *key, *value, *past, *decay, *beta;
  T *output, *present;
  std::int64_t batch, tokens, query_heads, key_heads, heads, rows, columns, decays, betas;
  float scale;
  Window window;
  /// Whether these are float32 whatever T is.
  bool wide_state, wide_decay;
  Sequences sequences;

  __device__ float past_at(std::int64_t i) const {
    return wide_state ? reinterpret_cast<const float*>(past)[i] : to_float(past[i]);
  }
  __device__ float decay_at(std::int64_t i) const {
    return wide_decay ? reinterpret_cast<const float*>(decay)[i] : to_float(decay[i]);
  }
  __device__ void keep_at(std::int64_t i, float value) const {
    if (!wide_state) {
      present[i] = from_float<T>(value);
    } else {
      const bool narrows = window.variant == "float32_state_through_storage_type"_v;
      reinterpret_cast<float*>(present)[i] = narrows ? rounded_as<T>(value) : value;
    }
  }
};

}  // namespace variants
