// The scores and the top-k of one row.
#pragma once

#include <cfloat>

#include "device/kernels/activations.cuh"
#include "device/kernels/indexing.cuh"
#include "device/kernels/warp.cuh"

namespace conformance::inline CONFORMANCE_BUILD::moe {

inline constexpr int max_top_k = 16;
inline constexpr int header_floats = 32;

__device__ __forceinline__ float round_to_bfloat16(float x) { return to_float(from_float<__nv_bfloat16>(x)); }

/// A row of bfloat16, as bits.
struct Logits {
  const std::uint16_t* bits;

  __device__ __forceinline__ float operator[](int expert) const {
    return __uint_as_float(std::uint32_t{bits[expert]} << 16);
  }
};

struct Candidate {
  int bits = -1;
  int expert = 0;

  __device__ __forceinline__ void consider(Candidate later) {
    expert = later.bits > bits ? later.expert : expert;
    bits = later.bits > bits ? later.bits : bits;
  }
};

/// Writes a scratch row's header: the experts, their weights, and zeros. `Lanes` is 32 or 1.
template <int Lanes>
class Router {
 public:
  __device__ __forceinline__ Router(Logits logits, int experts)
      : logits_(logits), experts_(experts), lane_(static_cast<int>(threadIdx.x % Lanes)) {}

  __device__ __forceinline__ void route(int top_k, float* header) {
    const bool finite = softmax();
    // Probabilities are not negative, so their bits order them.
    int last_bits = INT32_MAX - 1;
    int last_expert = -1;
    float total = 0.0F;
    for (int slot = 0; slot < top_k && finite; ++slot) {
      // Visiting in ascending order, only a larger value replaces the best. Four separate runs overlap in
      // time.
      Candidate runs[4];
      visit(
          [&](int k, int expert, float p) {
            const int bits = __float_as_int(p);
            runs[k / (held_count / 4)].consider(
                {bits < last_bits + (expert > last_expert ? 1 : 0) ? bits : -1, expert});
          },
          [&](int expert) { return probability(expert); });
      runs[0].consider(runs[1]);
      runs[2].consider(runs[3]);
      runs[0].consider(runs[2]);
      const int best_bits = runs[0].bits;
      const int best_expert = runs[0].expert;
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

  __device__ __forceinline__ float logit(int expert) const { return logits_[expert]; }
  __device__ __forceinline__ float exponential(int expert) const {
    return expf(__fsub_rn(logit(expert), maximum_));
  }
  __device__ __forceinline__ float probability(int expert) const {
    return __fmul_rn(exponential(expert), inverse_sum_);
  }

  /// A warp treats absent experts like the others, with `absent` for their values, since branches cost more.
  __device__ __forceinline__ bool holds(int k) const { return Lanes > 1 || k < experts_; }

  /// Calls `use(register, expert, value)` for this lane's experts in ascending order.
  template <class Use, class Recompute>
  __device__ __forceinline__ void visit(Use use, Recompute recompute) const {
    CONFORMANCE_UNROLL
    for (int k = 0; k < held_count; ++k) {
      if (holds(k)) use(k, lane_ + k * Lanes, held_[k]);
    }
    CONFORMANCE_KEEP_LOOP
    for (int expert = lane_ + held_count * Lanes; expert < experts_; expert += Lanes) {
      use(held_count - 1, expert, recompute(expert));
    }
  }

  template <class Change>
  __device__ __forceinline__ void update_held(float absent, Change change) {
    CONFORMANCE_UNROLL
    for (int k = 0; k < held_count; ++k) {
      if (!holds(k)) continue;
      const int expert = lane_ + k * Lanes;
      const float value = change(expert < experts_ ? expert : 0, held_[k]);
      held_[k] = expert < experts_ ? value : absent;
    }
  }

  /// Returns false, with nothing computed, if any logit is not finite.
  __device__ __forceinline__ bool softmax() {
    update_held(-FLT_MAX, [&](int expert, float) { return logit(expert); });
    int top = INT32_MIN;
    visit(
        [&](int, int, float x) {
          const int key = isfinite(x) ? ordered(__float_as_int(x)) : INT32_MAX;
          top = key > top ? key : top;
        },
        [&](int expert) { return logit(expert); });
    top = largest(top);
    if (top == INT32_MAX) return false;

    maximum_ = __int_as_float(ordered(top));
    update_held(0.0F, [&](int, float x) { return expf(__fsub_rn(x, maximum_)); });
    float sum = 0.0F;
    visit([&](int, int, float x) { sum = __fadd_rn(sum, x); },
          [&](int expert) { return exponential(expert); });
    inverse_sum_ = approximate_reciprocal(sum_over_lanes<Lanes>(sum));
    update_held(-1.0F, [&](int, float x) { return __fmul_rn(x, inverse_sum_); });
    return true;
  }

  Logits logits_;
  int experts_;
  int lane_;
  float maximum_ = 0.0F;
  float inverse_sum_ = 0.0F;
  float held_[held_count] = {};
  int chosen_[Lanes == 1 ? max_top_k : 1] = {};
  float chosen_p_[Lanes == 1 ? max_top_k : 1] = {};
};

inline constexpr int most_quickly_routed = 512;

/// The same header, by a warp that ranks the logits themselves. Returns false, having written nothing, if
/// that may not be the order of the probabilities: if one is not finite, or a chosen one may underflow.
__device__ __forceinline__ bool route_by_logits(Logits logits, int experts, int top_k, float* header) {
  const auto lane = static_cast<int>(threadIdx.x % 32);
  // A logit's rank among all bfloat16, above its expert's rank among equals.
  std::uint32_t keys[most_quickly_routed / 32];
  CONFORMANCE_UNROLL
  for (int k = 0; k < most_quickly_routed / 32; ++k) {
    const int expert = lane + 32 * k;
    const std::uint32_t bits = logits.bits[expert < experts ? expert : 0];
    const std::uint32_t size = bits & 0x7FFFU;
    const std::uint32_t rank = size >= 0x7F80U ? 0xFFFFU : bits == size ? 0x8000U + size : 0x8000U - size;
    keys[k] = expert < experts ? rank << 16 | (0xFFFFU - expert) : 0;
  }
  constexpr std::uint32_t sign = 0x80000000U;
  std::uint32_t last = 0;
  std::uint32_t own = 0;
  CONFORMANCE_KEEP_LOOP
  for (int slot = 0; slot < top_k; ++slot) {
    // The difference wraps, so the largest is that of the next key below the last.
    int steps[] = {INT32_MIN, INT32_MIN};
    CONFORMANCE_UNROLL
    for (int k = 0; k < most_quickly_routed / 32; ++k)
      steps[k % 2] = greater(steps[k % 2], static_cast<int>(keys[k] + (sign - last)));
    last += static_cast<std::uint32_t>(warp_max(greater(steps[0], steps[1]))) - sign;
    own = slot == lane ? last : own;
  }
  const auto logit_of = [](std::uint32_t key) {
    return __uint_as_float((key >= sign ? (key >> 16) - 0x8000U : 0x10000U - (key >> 16)) << 16);
  };
  const float highest = logit_of(__shfl_sync(full_warp, own, 0));
  if (!(__fsub_rn(logit_of(last), highest) > -80)) return false;
  const float weight = lane < top_k ? expf(__fsub_rn(logit_of(own), highest)) : 0.0F;
  const float total = sum_over_lanes<max_top_k>(weight);
  if (lane < top_k) {
    header[lane] = __uint_as_float(0xFFFFU - (own & 0xFFFFU));
    header[top_k + lane] = round_to_bfloat16(__fdiv_rn(weight, total));
  }
  if (lane >= 2 * top_k) header[lane] = 0.0F;
  return true;
}

__device__ __forceinline__ void route_by_softmax(Logits logits, int experts, int top_k, float* header) {
  if (experts > most_quickly_routed || !route_by_logits(logits, experts, top_k, header))
    Router<32>(logits, experts).route(top_k, header);
}

/// The same header from sigmoid scores, by a warp. `bias` may be null.
__device__ __forceinline__ void route_by_sigmoid(Logits logits, const float* bias, int experts, int top_k,
                                                 float* header) {
  const auto lane = static_cast<int>(threadIdx.x % 32);
  const auto bias_of = [&](int expert) { return bias != nullptr ? bias[expert] : 0.0F; };
  const auto score = [&](int expert) { return sigmoid(logits[expert]); };
  bool finite = true;
  for (int expert = lane; expert < experts; expert += 32)
    finite = finite && isfinite(logits[expert]) && isfinite(bias_of(expert));
  finite = __all_sync(0xFFFFFFFFU, finite ? 1 : 0) != 0;

  Candidate last{INT32_MAX, -1};
  int own = lane;
  float total = 0.0F;
  for (int slot = 0; slot < top_k && finite; ++slot) {
    Candidate best{INT32_MIN, 0};
    for (int expert = lane; expert < experts; expert += 32) {
      const int bits = ordered(__float_as_int(__fadd_rn(score(expert), bias_of(expert))));
      if (bits < last.bits || (bits == last.bits && expert > last.expert)) best.consider({bits, expert});
    }
    last.bits = warp_max(best.bits);
    last.expert = -warp_max(best.bits == last.bits ? -best.expert : -INT32_MAX);
    total = __fadd_rn(total, score(last.expert));
    if (slot == lane) own = last.expert;
  }
  if (lane < top_k) {
    header[lane] = __int_as_float(own);
    header[top_k + lane] =
        finite ? round_to_bfloat16(__fdiv_rn(score(own), total)) : __int_as_float(0x7FC00000);
  }
  if (lane >= 2 * top_k) header[lane] = 0.0F;
}

}  // namespace conformance::inline CONFORMANCE_BUILD::moe
