// Three launches: routing, gate and up, down. Rows lie along a grid's x axis, in as many launches as that
// takes.
#include <algorithm>

#include "device/kernels/activations.cuh"
#include "device/kernels/indexing.cuh"
#include "device/kernels/moe_routing.cuh"
#include "device/kernels/nvfp4.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::moe {
namespace {

struct Layer {
  const std::uint16_t* input;  // bfloat16, as bits.
  const __nv_bfloat16* logits;
  const std::uint8_t* gate_up;
  const std::uint8_t* down;
  __nv_bfloat16* output;
  float* scratch;
  std::int64_t rows;
  int hidden, width, experts, top_k;
  float gate_up_scale, down_scale;

  __host__ __device__ int hidden_blocks() const { return hidden / nvfp4::block_weights; }
  __host__ __device__ int width_blocks() const { return width / nvfp4::block_weights; }
  __host__ __device__ float* header(std::int64_t row) const {
    return scratch + row * (header_floats + std::int64_t{top_k} * width);
  }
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
    const float gate = round_to_bfloat16(__fmul_rn(gate_sum, gate_up_scale));
    const float up = round_to_bfloat16(__fmul_rn(up_sum, gate_up_scale));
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

__global__ void route_kernel(Layer p) {
  const std::int64_t row = blockIdx.x;
  await_predecessor();
  Router<32>(p.logits + row * p.experts, p.experts).route(p.top_k, p.header(row));
}

constexpr int gate_up_features = 16;
constexpr int gate_up_threads = gate_up_features * nvfp4::row_lanes;

/// A block has 16 features of one slot.
template <bool Aligned>
__global__ void __launch_bounds__(gate_up_threads) gate_up_kernel(Layer p) {
  const unsigned tiles = static_cast<unsigned>(p.width) / gate_up_features;
  const auto feature =
      static_cast<int>(blockIdx.x % tiles * gate_up_features + threadIdx.x / nvfp4::row_lanes);
  const auto slot = static_cast<int>(blockIdx.x / tiles % p.top_k);
  const std::int64_t row = blockIdx.x / tiles / p.top_k;
  await_predecessor(p.header(row) + slot);
  const std::int64_t expert = p.expert(row, slot);
  const nvfp4::RowSums sums =
      nvfp4::dot_two_rows<Aligned>(p.gate_up_row(expert, 0, feature), p.gate_up_row(expert, 1, feature),
                                   p.input + row * p.hidden, p.hidden_blocks());
  if (threadIdx.x % nvfp4::row_lanes == 0) p.store_hidden(row, slot, feature, sums.first, sums.second);
}

constexpr int down_features = 2 * 32 / nvfp4::row_lanes;

/// A block has 8 output features of one row, with a warp for each slot.
template <bool Aligned>
__global__ void __launch_bounds__(32 * max_top_k) down_kernel(Layer p) {
  CONFORMANCE_SHARED(float, terms, std::size_t{max_top_k} * down_features);
  const unsigned tiles = static_cast<unsigned>(p.hidden) / down_features;
  const std::int64_t row = blockIdx.x / tiles;
  const auto first = static_cast<int>(blockIdx.x % tiles * down_features);
  const auto slot = static_cast<int>(threadIdx.x / 32);
  const auto own = static_cast<int>(threadIdx.x % 32 / nvfp4::row_lanes * 2);
  await_predecessor(p.header(row) + slot);
  const std::int64_t expert = p.expert(row, slot);
  const float weight = p.header(row)[p.top_k + slot];
  const nvfp4::RowSums sums =
      nvfp4::dot_two_rows<Aligned>(p.down_row(expert, first + own), p.down_row(expert, first + own + 1),
                                   p.hidden_values(row, slot), p.width_blocks());
  if (const auto lane = static_cast<int>(threadIdx.x % nvfp4::row_lanes); lane < 2) {
    terms[slot * down_features + own + lane] = p.weighted(lane == 0 ? sums.first : sums.second, weight);
  }
  __syncthreads();
  if (threadIdx.x >= down_features) return;
  float sum = 0.0F;
  for (int j = 0; j < p.top_k; ++j) sum = __fadd_rn(sum, terms[j * down_features + threadIdx.x]);
  p.output[row * p.hidden + first + threadIdx.x] = from_float<__nv_bfloat16>(sum);
}

constexpr int tiny_threads = 128;

/// Experts of one block each way would leave seven lanes in eight idle above, so a thread takes a whole row.
__global__ void tiny_layer_kernel(Layer p) {
  const std::int64_t row = std::int64_t{blockIdx.x} * tiny_threads + threadIdx.x;
  await_predecessor();
  if (row >= p.rows) return;
  Router<1>(p.logits + row * p.experts, p.experts).route(p.top_k, p.header(row));
  float sums[nvfp4::block_weights] = {};
  for (int slot = 0; slot < p.top_k; ++slot) {
    const std::int64_t expert = p.expert(row, slot);
    for (int i = 0; i < nvfp4::block_weights; ++i) {
      const auto project = [&](int half) {
        return nvfp4::dot_short_row(p.gate_up_row(expert, half, i), p.input + row * p.hidden, 1);
      };
      p.store_hidden(row, slot, i, project(0), project(1));
    }
    for (int i = 0; i < nvfp4::block_weights; ++i) {
      const float down = nvfp4::dot_short_row(p.down_row(expert, i), p.hidden_values(row, slot), 1);
      sums[i] = __fadd_rn(sums[i], p.weighted(down, p.header(row)[p.top_k + slot]));
    }
  }
  for (int i = 0; i < nvfp4::block_weights; ++i)
    p.output[row * p.hidden + i] = from_float<__nv_bfloat16>(sums[i]);
}

void launch_layer(const Layer& whole, void* stream) {
  const auto shape = [&](std::int64_t blocks, int threads) {
    return LaunchShape{.grid = static_cast<unsigned>(blocks),
                       .block = static_cast<unsigned>(threads),
                       .stream = stream,
                       .early_start = true};
  };
  const auto rows_aligned = [](const std::uint8_t* weights, int blocks) {
    return blocks % 8 == 0 && reinterpret_cast<std::uintptr_t>(weights) % 8 == 0;
  };
  const std::int64_t gate_up_blocks = std::int64_t{whole.top_k} * whole.width / gate_up_features;
  const std::int64_t down_blocks = whole.hidden / down_features;
  const std::int64_t most_rows = int32_limit / std::max(gate_up_blocks, down_blocks);
  for (std::int64_t first = 0; first < whole.rows; first += most_rows) {
    const Layer p = whole.part(first, std::min(most_rows, whole.rows - first));
    if (p.hidden_blocks() == 1 && p.width_blocks() == 1 && p.experts <= 16) {
      launch(tiny_layer_kernel, shape(ceil_div(p.rows, tiny_threads), tiny_threads), p);
      continue;
    }
    launch(route_kernel, shape(p.rows, 32), p);
    launch(rows_aligned(p.gate_up, p.hidden_blocks()) && vector_aligned(p.input) ? gate_up_kernel<true>
                                                                                 : gate_up_kernel<false>,
           shape(p.rows * gate_up_blocks, gate_up_threads), p);
    launch(rows_aligned(p.down, p.width_blocks()) && vector_aligned(p.scratch) ? down_kernel<true>
                                                                               : down_kernel<false>,
           shape(p.rows * down_blocks, 32 * p.top_k), p);
  }
}

void run(const CallView& call) {
  const TensorView input = call.input("input");
  const TensorView logits = call.input("router_logits");
  const TensorView gate_up = call.input("gate_up_weights");
  const TensorView down = call.input("down_weights");
  require(input.rank() == 3 && logits.rank() == 3 && gate_up.rank() == 3, "every input must have rank 3");
  const std::int64_t rows = input.extent(1);
  const std::int64_t hidden = input.extent(2);
  const std::int64_t experts = logits.extent(2);
  const std::int64_t width = gate_up.extent(1) / 2;
  const std::int64_t top_k = call.int_attribute("top_k");
  constexpr std::int64_t largest = 1 << 24;
  for (const std::int64_t size : {hidden, width}) {
    require(size > 0 && size <= largest && size % nvfp4::block_weights == 0,
            "hidden and width must be multiples of 16, from 16 to 2^24");
  }
  require(top_k >= 1 && top_k <= max_top_k && experts >= top_k && experts <= largest,
          "top_k must be 1 to 16, and experts from top_k to 2^24");
  require(rows > 0 && input.is(DType::bfloat16, {1, rows, hidden}) &&
              logits.is(DType::bfloat16, {1, rows, experts}),
          "input and router_logits must be bfloat16 [1, R, hidden] and [1, R, experts], with R at least 1");
  require(gate_up.is(DType::uint8, {experts, 2 * width, hidden * 9 / 16}) &&
              down.is(DType::uint8, {experts, hidden, width * 9 / 16}),
          "the weights must be uint8 [experts, 2 width, 9 hidden / 16] and [experts, hidden, 9 width / 16]");
  require(call.output("output").is_like(input) &&
              call.output("scratch").is(DType::float32, {rows, header_floats + top_k * width}),
          "output must be like input, and scratch float32 [R, 32 + top_k width]");

  launch_layer({input.data<std::uint16_t>(), logits.data<__nv_bfloat16>(), gate_up.data<std::uint8_t>(),
                down.data<std::uint8_t>(), call.output("output").data<__nv_bfloat16>(),
                call.output("scratch").data<float>(), rows, static_cast<int>(hidden), static_cast<int>(width),
                static_cast<int>(experts), static_cast<int>(top_k),
                call.float_attribute("gate_up_global_scale"), call.float_attribute("down_global_scale")},
               call.stream());
}

const Builtin<run> registration("mtp_moe");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD::moe
