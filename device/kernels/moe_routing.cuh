// Softmax and top-k of one row, by a warp or by one thread.
#pragma once

#include "device/kernels/warp.cuh"

namespace conformance::inline CONFORMANCE_BUILD::moe {

inline constexpr int max_top_k = 16;
inline constexpr int header_floats = 32;

__device__ __forceinline__ float round_to_bfloat16(float x) { return to_float(from_float<__nv_bfloat16>(x)); }

/// Writes a scratch row's header: the experts, their weights, and zeros. `Lanes` is 32 or 1.
template <int Lanes>
class Router {
 public:
  __device__ __forceinline__ Router(const __nv_bfloat16* logits, int experts)
      : logits_(logits), experts_(experts), lane_(static_cast<int>(threadIdx.x % Lanes)) {}

  __device__ __forceinline__ void route(int top_k, float* header) {
    const bool finite = softmax();
    // Probabilities are not negative, so their bits order them.
    int last_bits = INT32_MAX;
    int last_expert = -1;
    float total = 0.0F;
    for (int slot = 0; slot < top_k && finite; ++slot) {
      int best_bits = -1;
      int best_expert = 0;
      visit(
          [&](int expert, float p) {
            const int bits = __float_as_int(p);
            const bool free = bits < last_bits || (bits == last_bits && expert > last_expert);
            if (free && bits > best_bits) {
              best_bits = bits;
              best_expert = expert;
            }
          },
          [&](int expert) { return probability(expert); });
      last_bits = largest(best_bits);
      last_expert = -largest(best_bits == last_bits ? -best_expert : -INT32_MAX);
      total = __fadd_rn(total, __int_as_float(last_bits));
      if (slot % Lanes == lane_) {
        chosen_[Lanes == 1 ? slot : 0] = last_expert;
        chosen_p_[Lanes == 1 ? slot : 0] = __int_as_float(last_bits);
      }
    }
    for (int slot = lane_; slot < top_k; slot += Lanes) {
      header[slot] = __int_as_float(finite ? chosen_[Lanes == 1 ? slot : 0] : slot);
      header[top_k + slot] = finite ? round_to_bfloat16(__fdiv_rn(chosen_p_[Lanes == 1 ? slot : 0], total))
                                    : __int_as_float(0x7FC00000);
    }
    for (int i = 2 * top_k + lane_; i < header_floats; i += Lanes) header[i] = 0.0F;
  }

 private:
  /// Values that a lane keeps in registers. Those of later experts are computed again each time.
  static constexpr int held_count = 16;

  static __device__ __forceinline__ int largest(int value) { return Lanes == 1 ? value : warp_max(value); }
  /// Its own inverse. The integers are in the order of the floats.
  static __device__ __forceinline__ int ordered(int bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

  __device__ __forceinline__ float logit(int expert) const { return to_float(logits_[expert]); }
  __device__ __forceinline__ float exponential(int expert) const {
    return expf(__fsub_rn(logit(expert), maximum_));
  }
  __device__ __forceinline__ float probability(int expert) const {
    return __fdiv_rn(exponential(expert), sum_);
  }

  /// Calls `use(expert, value)` for this lane's experts in ascending order.
  template <class Use, class Recompute>
  __device__ __forceinline__ void visit(Use use, Recompute recompute) const {
    CONFORMANCE_UNROLL
    for (int k = 0; k < held_count; ++k) {
      if (lane_ + k * Lanes < experts_) use(lane_ + k * Lanes, held_[k]);
    }
    for (int expert = lane_ + held_count * Lanes; expert < experts_; expert += Lanes)
      use(expert, recompute(expert));
  }

  template <class Change>
  __device__ __forceinline__ void update_held(Change change) {
    CONFORMANCE_UNROLL
    for (int k = 0; k < held_count; ++k) {
      if (lane_ + k * Lanes < experts_) held_[k] = change(lane_ + k * Lanes, held_[k]);
    }
  }

  /// Returns false, with nothing computed, if any logit is not finite.
  __device__ __forceinline__ bool softmax() {
    update_held([&](int expert, float) { return logit(expert); });
    int top = INT32_MIN;
    visit(
        [&](int, float x) {
          const int key = isfinite(x) ? ordered(__float_as_int(x)) : INT32_MAX;
          top = key > top ? key : top;
        },
        [&](int expert) { return logit(expert); });
    top = largest(top);
    if (top == INT32_MAX) return false;

    maximum_ = __int_as_float(ordered(top));
    update_held([&](int, float x) { return expf(__fsub_rn(x, maximum_)); });
    float sum = 0.0F;
    visit([&](int, float x) { sum = __fadd_rn(sum, x); }, [&](int expert) { return exponential(expert); });
    sum_ = sum_over_lanes<Lanes>(sum);
    update_held([&](int, float x) { return __fdiv_rn(x, sum_); });
    return true;
  }

  const __nv_bfloat16* logits_;
  int experts_;
  int lane_;
  float maximum_ = 0.0F;
  float sum_ = 0.0F;
  float held_[held_count] = {};
  int chosen_[Lanes == 1 ? max_top_k : 1] = {};
  float chosen_p_[Lanes == 1 ? max_top_k : 1] = {};
};

}  // namespace conformance::inline CONFORMANCE_BUILD::moe
