// Linear attention in chunks, with the roundings of a tensor-core kernel, and faults that only make it less
// accurate. A thread takes one column of a state.
#pragma once

#include "tests/faults/linear_attention.cuh"
#include "tests/faults/narrowing.cuh"

namespace variants {

inline bool is_chunked(Variant variant) {
  return variant == "chunked"_v || variant == "output_2_percent_large"_v ||
         variant == "state_2_percent_large"_v || variant == "beta_10_percent_small"_v ||
         variant == "state_zeroed"_v || variant == "state_transposed"_v || variant == "one_chunk_dropped"_v;
}

template <class T>
class ChunkedColumn {
 public:
  static constexpr std::int64_t chunk = 16;

  __device__ ChunkedColumn(const Recurrence<T>& p, float* workspace)
      : p_(p),
        variant_(p.window.variant),
        plane_(global_thread() / p.columns),
        column_(global_thread() % p.columns),
        head_(plane_ % p.heads),
        state_(workspace + global_thread() * p.rows) {}

  __device__ void run() {
    for (std::int64_t i = 0; i < p_.rows; ++i)
      state_[i] = p_.past != nullptr ? p_.past_at(p_.window.incoming() + at(i)) : 0.0F;
    keep(0);
    // A window needs the states of the last tokens one by one, and so does a decay for each row.
    const std::int64_t chunked = p_.decays > p_.heads ? 0 : p_.tokens - p_.window.slots + 1;
    for (std::int64_t done = 0; done < p_.tokens;) {
      const std::int64_t count = chunked - done > chunk ? chunk : (chunked > done ? chunked - done : 1);
      take_chunk(plane_ / p_.heads * p_.tokens + done, count, done == 5 * chunk);
      keep(done += count);
    }
  }

 private:
  __device__ std::int64_t at(std::int64_t row) const {
    return (plane_ * p_.rows + row) * p_.columns + column_;
  }

  __device__ const T* key(std::int64_t token) const {
    return p_.key + (token * p_.key_heads + head_ * p_.key_heads / p_.heads) * p_.rows;
  }

  __device__ void keep(std::int64_t done) const {
    const float factor =
        variant_ == "state_2_percent_large"_v ? 1.02F : (variant_ == "state_zeroed"_v ? 0.0F : 1.0F);
    const bool transposes = variant_ == "state_transposed"_v && p_.rows == p_.columns;
    for (std::int64_t slot = 0; slot < p_.window.slots; ++slot) {
      const bool takes = p_.window.takes(slot, done, p_.tokens);
      if (!takes && !(done == 0 && p_.window.clears(slot, p_.tokens))) continue;
      for (std::int64_t i = 0; i < p_.rows; ++i) {
        const std::int64_t place = transposes ? (plane_ * p_.rows + column_) * p_.columns + i : at(i);
        p_.keep_at(slot * p_.window.slot_size + place, takes ? state_[i] * factor : 0.0F);
      }
    }
  }

  /// weights . state as it is after `count` tokens of the chunk, which is never formed.
  __device__ float read(const T* weights, std::int64_t first, std::int64_t count, float decayed) const {
    float of_state = 0;
    for (std::int64_t i = 0; i < p_.rows; ++i) of_state += operand(to_float(weights[i])) * operand(state_[i]);
    float sum = of_state * expf(decayed);
    for (std::int64_t s = 0; s < count; ++s) {
      const T* earlier = key(first + s);
      float overlap = 0;
      for (std::int64_t i = 0; i < p_.rows; ++i)
        overlap += operand(to_float(weights[i])) * operand(to_float(earlier[i]));
      sum += operand(overlap * expf(decayed - decayed_[s])) * change_[s];
    }
    return sum;
  }

  __device__ void take_chunk(std::int64_t first, std::int64_t count, bool is_sixth) {
    float decayed = 0;
    const std::int64_t outputs = p_.query_heads > p_.heads ? p_.query_heads : p_.heads;
    for (std::int64_t t = 0; t < count; ++t) {
      const std::int64_t token = first + t;
      for (std::int64_t i = 0; i < p_.rows && p_.decays > p_.heads; ++i)
        state_[i] *= expf(p_.decay_at(token * p_.decays + head_ * p_.rows + i));
      if (p_.decays == p_.heads) {
        const float logarithm = p_.decay_at(token * p_.decays + head_);
        decayed += logarithm < -200 ? -200 : logarithm;  // Running sums of infinities cannot be subtracted.
      }
      decayed_[t] = decayed;
      float change = to_float(p_.value[(token * p_.heads + head_) * p_.columns + column_]);
      if (p_.beta != nullptr) {
        change = to_float(p_.beta[token * p_.betas + head_ % p_.betas]) *
                 (variant_ == "beta_10_percent_small"_v ? 0.9F : 1.0F) *
                 (change - read(key(token), first, t, decayed));
      }
      change_[t] = operand(change);
      for (std::int64_t reader = head_ * outputs / p_.heads; reader < (head_ + 1) * outputs / p_.heads;
           ++reader) {
        const T* query = p_.query + (token * p_.query_heads + reader * p_.query_heads / outputs) * p_.rows;
        p_.output[(token * outputs + reader) * p_.columns + column_] =
            from_float<T>(read(query, first, t + 1, decayed) * p_.scale *
                          (variant_ == "output_2_percent_large"_v ? 1.02F : 1.0F));
      }
    }
    for (std::int64_t i = 0; i < p_.rows; ++i) state_[i] *= expf(decayed);
    for (std::int64_t s = 0; s < count && !(is_sixth && variant_ == "one_chunk_dropped"_v); ++s) {
      const float change = operand(change_[s] * expf(decayed - decayed_[s]));
      for (std::int64_t i = 0; i < p_.rows; ++i) state_[i] += operand(to_float(key(first + s)[i])) * change;
    }
  }

  static __device__ float operand(float x) { return as_tensor_core_operand<T>(x); }

  const Recurrence<T>& p_;
  Variant variant_;
  std::int64_t plane_, column_, head_;
  float* state_;
  /// For each token of the chunk: the running sum of log decays, and what it adds along its key.
  float decayed_[chunk]{};
  float change_[chunk]{};
};

template <class T>
__global__ void chunked_kernel(Recurrence<T> p, float* workspace) {
  if (global_thread() < p.batch * p.heads * p.columns) ChunkedColumn<T>(p, workspace).run();
}

}  // namespace variants
