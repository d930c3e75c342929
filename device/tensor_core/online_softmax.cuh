// The softmax of a lane's two rows of scores, a tile at a time and to the base of 2.
#pragma once

#include "device/kernels/gqa_attention.cuh"
#include "device/kernels/warp.cuh"
#include "device/tensor_core/products.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {

inline constexpr float log2_e = 1.44269504F;
inline constexpr float ln_2 = 0.693147181F;

__device__ __forceinline__ float power_of_two(float x) {
  CONFORMANCE_PTX("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

struct OnlineSoftmax {
  float scale;
  float highest[2] = {minus_infinity(), minus_infinity()};
  float totals[2] = {};

  /// Turns products into weights, and brings the earlier sums to the same scale.
  template <int Keys, int Head>
  __device__ __forceinline__ void weigh(Sums<Keys>& scores, Sums<Head>& sums) {
    float tops[] = {minus_infinity(), minus_infinity()};
    scores.for_each([&](float score, int half, int) { tops[half] = fmaxf(tops[half], score); });
    float rescales[2];
    CONFORMANCE_UNROLL
    for (int half = 0; half < 2; ++half) {
      float& top = tops[half];
      top = fmaxf(top, __shfl_xor_sync(full_warp, top, 1));
      top = fmaxf(top, __shfl_xor_sync(full_warp, top, 2));
      const float earlier = highest[half];
      highest[half] = fmaxf(earlier, __fmul_rn(top, scale));
      top = highest[half] == minus_infinity() ? 0 : highest[half];
      rescales[half] = power_of_two(earlier - top);
      totals[half] *= rescales[half];
    }
    scores.for_each([&](float& score, int half, int) {
      score = power_of_two(__fmaf_rn(score, scale, -tops[half]));
      totals[half] += score;
    });
    if (__any_sync(full_warp, rescales[0] != 1 || rescales[1] != 1) != 0)
      sums.for_each([&](float& sum, int half, int) { sum *= rescales[half]; });
  }
};

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
