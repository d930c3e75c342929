// Three launches: routing, gate and up, down. More rows than a grid's z axis holds take further rounds.
#include <algorithm>

#include "device/kernels/indexing.cuh"
#include "device/kernels/moe_layer.cuh"
#include "device/kernels/nvfp4_stream.cuh"
#include "device/kernels/overlap.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::moe {
namespace {

__global__ void route_kernel(Layer p) {
  const std::int64_t row = blockIdx.x;
  prefetch(p.logits + row * p.experts + threadIdx.x * 16L, p.header(row));
  await_predecessor();
  route_by_softmax(p.logits_of(row), p.experts, p.top_k, p.header(row));
}

__global__ void sigmoid_route_kernel(Layer p) {
  const std::int64_t row = blockIdx.x;
  await_predecessor();
  route_by_sigmoid(p.logits_of(row), p.bias, p.experts, p.top_k, p.header(row));
}

/// How weights are read. The model's row lengths are compiled in, so that their loops unroll.
enum class Path : std::uint8_t { direct, streamed, model };
constexpr int model_hidden_blocks = 2560 / nvfp4::block_weights;
constexpr int model_width_blocks = 640 / nvfp4::block_weights;

constexpr int max_threads = 1024;

/// A warp has up to `warp_tiles` runs of features of one slot: one feature each if the rows are long, and
/// otherwise four. A block has at least two warps.
template <int Lanes, Path P>
__global__ void __launch_bounds__(max_threads) gate_up_kernel(Layer p, int warp_tiles) {
  using Stream = nvfp4::TileStream<Lanes, P == Path::model ? model_hidden_blocks : 0>;
  CONFORMANCE_SHARED(float, header, header_floats);
  constexpr int run = 32 / Lanes;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  const int start = (static_cast<int>(blockIdx.x) * threads + thread) / 32 * warp_tiles * run;
  const int first = start < p.width ? start : 0;
  const int count = start < p.width ? lesser((p.width - start) / run, warp_tiles) : 0;
  const auto slot = static_cast<int>(blockIdx.y);
  const std::int64_t row = blockIdx.z;
  const std::uint16_t* const x = p.input + row * p.hidden;
  auto* const inputs = dynamic_shared<nvfp4::Inputs>();
  if (thread == 0) prefetch(p.header(row), x);
  await_predecessor_for_successor();

  bool is_direct = P == Path::direct;
  if (thread < 32) {
    header[thread] = p.header(row)[thread];
  } else if (P != Path::direct) {
    is_direct = Stream::stage_inputs(x, p.hidden_blocks(), inputs, thread - 32, threads - 32);
  }
  is_direct = __syncthreads_or(is_direct ? 1 : 0) != 0;
  const std::int64_t expert = __float_as_int(header[slot]);
  const nvfp4::Tiles tiles{p.gate_up_row(expert, 0, first), p.gate_up_row(expert, 1, first), count, run,
                           p.hidden_blocks()};

  // Each tile's sums go to a lane of their own, so that the activation is computed once for all.
  nvfp4::RowSums kept{};
  const auto keep = [&](int tile, nvfp4::RowSums sums) { kept = thread % Lanes == tile ? sums : kept; };
  if (P == Path::direct || is_direct) {
    nvfp4::dot_tiles_directly<Lanes>(tiles, x, keep);
  } else {
    const Stream stream(tiles,
                        dynamic_shared<std::uint8_t>() + Stream::input_bytes(tiles.blocks) +
                            std::int64_t{thread / 32} * Stream::buffer_bytes(tiles.blocks, warp_tiles));
    stream.dot(inputs, keep);
  }
  if (thread % Lanes < count) {
    p.store_hidden(row, slot, first + thread % Lanes * run + thread % 32 / Lanes, kept.first, kept.second);
  }
}

constexpr int down_lanes = 8;
constexpr int tile_features = 2 * 32 / down_lanes;
constexpr int max_tiles = 10;

/// A block has a warp for each slot, and up to `block_tiles` runs of 8 output features.
template <Path P>
__global__ void __launch_bounds__(max_threads) down_kernel(Layer p, int block_tiles) {
  using Stream = nvfp4::TileStream<down_lanes, P == Path::model ? model_width_blocks : 0>;
  CONFORMANCE_SHARED(float, header, header_floats);
  const std::int64_t row = blockIdx.z;
  const auto lane = static_cast<int>(threadIdx.x % 32);
  const auto slot = static_cast<int>(threadIdx.x / 32);
  const int block_features = block_tiles * tile_features;
  const int first = static_cast<int>(blockIdx.x) * block_features;
  const int count = lesser((p.hidden - first) / tile_features, block_tiles);
  // Routing is done, so the first weights can be on their way before the hidden values are. Volatile loads
  // pass the L1 cache, which only the wait would refresh.
  if (slot == 0) header[lane] = static_cast<const volatile float*>(p.header(row))[lane];
  __syncthreads();
  const std::int64_t expert = __float_as_int(header[slot]);
  const float weight = header[p.top_k + slot];
  const nvfp4::Tiles tiles{p.down_row(expert, first), p.down_row(expert, first + tile_features / 2), count,
                           tile_features, p.width_blocks()};

  auto* const terms = dynamic_shared<float>();
  const auto keep = [&](int tile, nvfp4::RowSums sums) {
    const int run = lane % down_lanes;
    const int feature = tile * tile_features + run * (tile_features / 2) + lane / down_lanes;
    if (run < 2)
      terms[slot * block_features + feature] = p.weighted(run == 0 ? sums.first : sums.second, weight);
  };
  const std::uint16_t* const x = p.hidden_values(row, slot);
  if constexpr (P == Path::direct) {
    await_predecessor();
    nvfp4::dot_tiles_directly<down_lanes>(tiles, x, keep);
  } else {
    auto* const staged = reinterpret_cast<std::uint8_t*>(terms + std::ptrdiff_t{p.top_k} * block_features);
    const int input_bytes = Stream::input_bytes(tiles.blocks);
    auto* const inputs = reinterpret_cast<nvfp4::Inputs*>(staged + std::ptrdiff_t{slot} * input_bytes);
    const Stream stream(tiles, staged + std::ptrdiff_t{p.top_k} * input_bytes +
                                   std::ptrdiff_t{slot} * Stream::buffer_bytes(tiles.blocks, block_tiles));
    await_predecessor();
    const bool is_direct = Stream::stage_inputs(x, tiles.blocks, inputs, lane, 32);
    if (__syncthreads_or(is_direct ? 1 : 0) != 0) {
      nvfp4::dot_tiles_directly<down_lanes>(tiles, x, keep);
    } else {
      stream.dot(inputs, keep);
    }
  }
  __syncthreads();
  for (int i = static_cast<int>(threadIdx.x); i < lesser(block_features, p.hidden - first);
       i += static_cast<int>(blockDim.x)) {
    float sum = 0.0F;
    for (int j = 0; j < p.top_k; ++j) sum = __fadd_rn(sum, terms[j * block_features + i]);
    p.output[row * p.hidden + first + i] = from_float<__nv_bfloat16>(sum);
  }
}

constexpr int tiny_threads = 128;

/// Experts of one block each way would leave seven lanes in eight idle above, so a thread takes a whole row.
__global__ void tiny_layer_kernel(Layer p) {
  const std::int64_t row = std::int64_t{blockIdx.x} * tiny_threads + threadIdx.x;
  await_predecessor();
  if (row >= p.rows) return;
  Router<1>(p.logits_of(row), p.experts).route(p.top_k, p.header(row));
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
  for (int i = 0; i < nvfp4::block_weights; ++i) {
    p.output[row * p.hidden + i] = from_float<__nv_bfloat16>(sums[i]);
  }
}

LaunchShape shape_of(std::int64_t x, int y, std::int64_t z, int threads, void* stream) {
  return {.grid = dim3(static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)),
          .block = static_cast<unsigned>(threads),
          .stream = stream,
          .early_start = true};
}

/// The warps of a block that share its tiles, and the blocks on a multiprocessor, that are fastest at the
/// model's size.
struct Crew {
  int workers;
  int residents;
};

/// As few as lets all the workers run at once. Each of the `parts` has `tiles`.
int tiles_per_worker(std::int64_t parts, int tiles, Crew crew, int most) {
  const std::int64_t blocks =
      std::max<std::int64_t>(std::int64_t{crew.residents} * multiprocessor_count() / parts, 1);
  return static_cast<int>(std::min<std::int64_t>(ceil_div(tiles, blocks * crew.workers), most));
}

template <int Lanes>
void launch_gate_up(const Layer& p, void* stream) {
  using Stream = nvfp4::TileStream<Lanes, 0>;
  const Crew crew = p.rows == 1 ? Crew{13, 2} : Crew{5, 4};
  const int tiles = p.width / (32 / Lanes);
  const int warp_tiles = tiles_per_worker(p.rows * p.top_k, tiles, crew, Lanes);
  const int blocks = p.hidden_blocks();
  const std::int64_t input_bytes = Stream::input_bytes(blocks);
  const std::int64_t warp_bytes = Stream::buffer_bytes(blocks, warp_tiles);
  const std::int64_t fitting = (static_cast<std::int64_t>(dynamic_shared_limit()) - input_bytes) / warp_bytes;
  const bool streams = Stream::suits(p.gate_up, p.input, blocks) && fitting >= 2;
  const std::int64_t warps = std::clamp<std::int64_t>(
      ceil_div(tiles, warp_tiles), 2, streams ? std::min<std::int64_t>(fitting, crew.workers) : crew.workers);
  LaunchShape shape =
      shape_of(ceil_div(tiles, warps * warp_tiles), p.top_k, p.rows, 32 * static_cast<int>(warps), stream);
  if (!streams) return launch(gate_up_kernel<Lanes, Path::direct>, shape, p, warp_tiles);
  shape.shared_bytes =
      spreading_shared_bytes(static_cast<std::size_t>(input_bytes + warps * warp_bytes), crew.residents);
  launch(
      blocks == model_hidden_blocks ? gate_up_kernel<32, Path::model> : gate_up_kernel<Lanes, Path::streamed>,
      shape, p, warp_tiles);
}

void launch_down(const Layer& p, void* stream) {
  using Stream = nvfp4::TileStream<down_lanes, 0>;
  const int tiles = p.hidden / tile_features;
  const Crew crew{.workers = 1, .residents = p.rows == 1 ? 3 : 2};
  const int block_tiles = tiles_per_worker(p.rows, tiles, crew, max_tiles);
  const int blocks = p.width_blocks();
  LaunchShape shape = shape_of(ceil_div(tiles, block_tiles), 1, p.rows, 32 * p.top_k, stream);
  shape.shared_bytes = sizeof(float) * p.top_k * block_tiles * tile_features;
  const std::size_t shared_bytes =
      shape.shared_bytes + static_cast<std::size_t>(p.top_k) *
                               (Stream::input_bytes(blocks) + Stream::buffer_bytes(blocks, block_tiles));
  if (!Stream::suits(p.down, p.scratch, blocks) || shared_bytes > dynamic_shared_limit())
    return launch(down_kernel<Path::direct>, shape, p, block_tiles);
  shape.shared_bytes = spreading_shared_bytes(shared_bytes, crew.residents);
  launch(blocks == model_width_blocks ? down_kernel<Path::model> : down_kernel<Path::streamed>, shape, p,
         block_tiles);
}

void launch_layer(const Layer& whole, void* stream) {
  constexpr std::int64_t most_rows = 65535;
  for (std::int64_t first = 0; first < whole.rows; first += most_rows) {
    const Layer p = whole.part(first, std::min(most_rows, whole.rows - first));
    if (p.hidden_blocks() == 1 && p.width_blocks() == 1 && p.experts <= 16 && !p.uses_sigmoid) {
      launch(tiny_layer_kernel, shape_of(ceil_div(p.rows, tiny_threads), 1, 1, tiny_threads, stream), p);
      continue;
    }
    launch(p.uses_sigmoid ? sigmoid_route_kernel : route_kernel, shape_of(p.rows, 1, 1, 32, stream), p);
    (p.hidden_blocks() >= 64 ? launch_gate_up<32> : launch_gate_up<8>)(p, stream);
    launch_down(p, stream);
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
  const bool uses_sigmoid = call.string_attribute("scoring") == "sigmoid";
  const TensorView bias = call.optional_input("router_bias");
  require(uses_sigmoid || call.string_attribute("scoring") == "softmax",
          "scoring must be softmax or sigmoid");
  require(!bias || (uses_sigmoid && bias.is(DType::float32, {experts})),
          "router_bias must be float32 [experts], and goes with sigmoid scoring");

  const float gate_scale = call.float_attribute("gate_up_global_scale");
  const float up_scale = call.float_attribute("up_global_scale");
  launch_layer(
      {input.data<std::uint16_t>(), logits.data<std::uint16_t>(), gate_up.data<std::uint8_t>(),
       down.data<std::uint8_t>(), call.output("output").data<__nv_bfloat16>(),
       call.output("scratch").data<float>(), rows, static_cast<int>(hidden), static_cast<int>(width),
       static_cast<int>(experts), static_cast<int>(top_k), gate_scale, up_scale != 0 ? up_scale : gate_scale,
       call.float_attribute("down_global_scale"), uses_sigmoid, bias.data<float>()},
      call.stream());
}

const Builtin<run> registration("mtp_moe", {.features = "sigmoid_routing separate_scales"});

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD::moe
