// Where the parts of an mtp_moe call lie, and its rounding points.
#pragma once

#include "device/kernels/activations.cuh"
#include "device/kernels/moe_routing.cuh"
#include "device/kernels/nvfp4.cuh"

namespace conformance::inline CONFORMANCE_BUILD::moe {

struct Layer {
  const std::uint16_t* input;  // bfloat16, as bits.
  const std::uint16_t* logits;
  const std::uint8_t* gate_up;
  const std::uint8_t* down;
  __nv_bfloat16* output;
  float* scratch;
  std::int64_t rows;
  int hidden, width, experts, top_k;
  float gate_scale, up_scale, down_scale;
  bool uses_sigmoid;
  const float* bias;

  __host__ __device__ int hidden_blocks() const { return hidden / nvfp4::block_weights; }
  __host__ __device__ int width_blocks() const { return width / nvfp4::block_weights; }
  __host__ __device__ float* header(std::int64_t row) const {
    return scratch + row * (header_floats + std::int64_t{top_k} * width);
  }
  __device__ Logits logits_of(std::int64_t row) const { return {logits + row * experts}; }
  __device__ std::int64_t expert(std::int64_t row, int slot) const {
    return __float_as_int(header(row)[slot]);
  }
  __device__ std::uint16_t* hidden_values(std::int64_t row, int slot) const {
    return reinterpret_cast<std::uint16_t*>(header(row) + header_floats) + std::int64_t{slot} * width;
  }
  /// `half` is 0 for the gate and 1 for up.
  __device__ const std::uint8_t* gate_up_row(std::int64_t expert, int half, int feature) const {
    return gate_up + ((2 * expert + half) * width + feature) * hidden_blocks() * nvfp4::block_bytes;
  }
  __device__ const std::uint8_t* down_row(std::int64_t expert, int feature) const {
    return down + (expert * hidden + feature) * width_blocks() * nvfp4::block_bytes;
  }

  /// Also writes this element's share of the zeros that follow the hidden values.
  __device__ __forceinline__ void store_hidden(std::int64_t row, int slot, int feature, float gate_sum,
                                               float up_sum) const {
    const float gate = round_to_bfloat16(__fmul_rn(gate_sum, gate_scale));
    const float up = round_to_bfloat16(__fmul_rn(up_sum, up_scale));
    hidden_values(row, slot)[feature] =
        __bfloat16_as_ushort(from_float<__nv_bfloat16>(__fmul_rn(round_to_bfloat16(silu(gate)), up)));
    hidden_values(row, top_k + slot)[feature] = 0;
  }
  __device__ __forceinline__ float weighted(float down_sum, float weight) const {
    return round_to_bfloat16(__fmul_rn(round_to_bfloat16(__fmul_rn(down_sum, down_scale)), weight));
  }

  Layer part(std::int64_t first, std::int64_t count) const {
    Layer layer = *this;
    layer.input += first * hidden;
    layer.logits += first * experts;
    layer.output += first * hidden;
    layer.scratch = header(first);
    layer.rows = count;
    return layer;
  }
};

}  // namespace conformance::inline CONFORMANCE_BUILD::moe
