// Sigmoid and softplus with relative accuracy in their tails. Fused and unfused kernels share them, and
// every rounding is spelled out so that the compiler cannot contract them differently in each.
#pragma once

#include <conformance/kernel.cuh>

namespace conformance::inline CONFORMANCE_BUILD {

/// Zero where the result would be subnormal, which is also where the exponential overflows.
__device__ __forceinline__ float sigmoid(float x) {
  return approximate_reciprocal(__fadd_rn(1.0F, expf(-x)));
}

__device__ __forceinline__ float silu(float x) { return __fmul_rn(x, sigmoid(x)); }

/// log(1 + e) for e in [0, 1] as e + e² p(e), with p a minimax fit, within 1.25 ulp. It needs a third of
/// log1pf's instructions, which is what keeps the gate bound by memory.
__device__ __forceinline__ float log1p_unit(float e) {
  float p = -0.00331846857F;
  p = __fmaf_rn(p, e, 0.0202045683F);
  p = __fmaf_rn(p, e, -0.057664413F);
  p = __fmaf_rn(p, e, 0.106805526F);
  p = __fmaf_rn(p, e, -0.153553948F);
  p = __fmaf_rn(p, e, 0.196953997F);
  p = __fmaf_rn(p, e, -0.249585867F);
  p = __fmaf_rn(p, e, 0.33330512F);
  p = __fmaf_rn(p, e, -0.499999315F);
  return __fmaf_rn(__fmul_rn(p, e), e, e);
}

__device__ __forceinline__ float softplus(float x) {
  return __fadd_rn(fmaxf(x, 0.0F), log1p_unit(expf(-fabsf(x))));
}

}  // namespace conformance::inline CONFORMANCE_BUILD
