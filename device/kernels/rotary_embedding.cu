// rotary_embedding and rotary_embedding_ms.
#include "device/kernels/indexing.cuh"
#include "device/kernels/registry.cuh"
#include "device/kernels/rotation.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

struct Sizes {
  TensorView x, y, cos, sin, ids;
  std::int64_t tokens;
  std::int64_t head_size;
  bool ids_are_base;
};

template <class T>
struct Problem {
  const T* x;
  T* y;
  const std::int64_t* ids;
  bool ids_are_base;
  Rotation<T> rotation;
  std::int64_t items;
  Divisor items_per_head;
  // Heads lie inside a token at rank 3, and outside it at rank 4.
  Divisor inner_heads;
  Divisor tokens;
  Divisor outer_heads;
};

template <class T, int Width>
__global__ void __launch_bounds__(256) rotary_kernel(const Problem<T> p) {
  const std::int64_t item = flat_index();
  const std::int64_t head = p.items_per_head.quotient(item);
  const std::int64_t pair = (item - head * p.items_per_head.value()) * Width;
  const std::int64_t start = head * p.items_per_head.value() * 2 * Width;
  const auto columns = p.rotation.template columns_of<Width>(pair);
  const std::int64_t slot = p.inner_heads.quotient(head);
  const std::int64_t sequence = p.tokens.quotient(slot);
  const std::int64_t step = slot - sequence * p.tokens.value();
  const std::int64_t token = p.outer_heads.quotient(sequence) * p.tokens.value() + step;
  await_predecessor();
  if (item >= p.items) return;

  Pack<T, Width> first = load_pack<Width>(p.x + start + columns.first);
  Pack<T, Width> second = load_pack<Width>(p.x + start + columns.second);
  const std::uint64_t position = p.ids == nullptr ? token
                                 : p.ids_are_base ? static_cast<std::uint64_t>(p.ids[0]) + step
                                                  : p.ids[token];
  p.rotation.apply(position, pair, first, second);
  store_pack(p.y + start + columns.first, first);
  store_pack(p.y + start + columns.second, second);
}

/// The rules that both domains have.
Sizes read_sizes(const CallView& call, const TensorView& x, const TensorView& y, const TensorView& ids) {
  const TensorView cos = call.input("cos_cache");
  const TensorView sin = call.input("sin_cache");
  const std::int64_t heads = call.int_attribute("num_heads");
  const std::int64_t rotated = call.int_attribute("rotary_embedding_dim");
  require(x.rank() == 3 || x.rank() == 4, "the input must have rank 3 or 4");
  require(y.is_like(x), "the output must be like the input");
  require(heads >= 0 && rotated >= 0, "num_heads and rotary_embedding_dim must not be negative");
  require(cos.dtype() == x.dtype() && sin.is_like(cos), "the caches must be alike, and of the input's type");
  require(cos.rank() == (ids ? 2 : 3), "the caches must have rank 2 with position_ids, and 3 without");
  require(!ids || ids.dtype() == DType::int64, "position_ids must be int64");

  std::int64_t head_size = x.extent(-1);
  if (x.rank() == 3) {
    require(heads == 0 || head_size % heads == 0, "num_heads must divide the last axis");
    head_size = heads > 0 ? head_size / heads : 2 * cos.extent(-1);
  }
  require(head_size > 0 && head_size % 2 == 0 && x.extent(-1) % head_size == 0,
          "the head size must be positive and even, and divide the last axis");
  require(rotated <= head_size && 2 * cos.extent(-1) == (rotated > 0 ? rotated : head_size),
          "the rotated width must be twice the caches' and at most the head size");
  return {x, y, cos, sin, ids, x.extent(-2), head_size, false};
}

void rotate(const CallView& call, const Sizes& sizes) {
  const TensorView& x = sizes.x;
  const bool interleaved = call.int_attribute("interleaved") == 1;
  dispatch_float(x.dtype(), [&]<class T>(T) {
    if (x.size() == 0) return;
    const std::int64_t pairs = sizes.cos.extent(-1);
    const Rotation<T> rotation{sizes.cos.data<T>(), sizes.sin.data<T>(), sizes.cos.size() / pairs, pairs,
                               interleaved};
    constexpr int wide = 16 / sizeof(T);
    const bool vectorise = pairs % wide == 0 && sizes.head_size / 2 % wide == 0 &&
                           vector_aligned(x.data<T>(), sizes.y.data<T>(), rotation.cos, rotation.sin);
    const std::int64_t per_item = vectorise ? 2 * wide : 2;
    const Problem<T> problem{x.data<T>(),
                             sizes.y.data<T>(),
                             sizes.ids.data<std::int64_t>(),
                             sizes.ids_are_base,
                             rotation,
                             x.size() / per_item,
                             Divisor(sizes.head_size / per_item),
                             Divisor(x.extent(-1) / sizes.head_size),
                             Divisor(sizes.tokens),
                             Divisor(x.rank() == 4 ? x.extent(1) : 1)};
    // Blocks of 128 threads are 4% faster than those of 256 on an H200.
    launch(vectorise ? rotary_kernel<T, wide> : rotary_kernel<T, 1>,
           flat_launch(problem.items, call.stream(), 128), problem);
  });
}

void run_onnx(const CallView& call) {
  const Sizes sizes =
      read_sizes(call, call.input("X"), call.output("Y"), call.optional_input("position_ids"));
  const TensorView& x = sizes.x;
  require(x.rank() == 4 || call.int_attribute("num_heads") > 0, "an input of rank 3 needs num_heads");
  const TensorView& per_token = sizes.ids ? sizes.ids : sizes.cos;
  require(per_token.rank() == (sizes.ids ? 2 : 3) && per_token.extent(0) == x.extent(0) &&
              per_token.extent(1) == sizes.tokens,
          "position_ids, or else the caches, must have a row for each token");
  const std::int64_t batch_stride = x.extent(1) * x.extent(2) * (x.rank() == 4 ? x.extent(3) : 1);
  require(std::max({batch_stride, sizes.cos.extent(0), x.extent(0), x.extent(1), x.extent(2),
                    x.extent(-1)}) <= int32_limit,
          "sizes and strides must fit int32");
  rotate(call, sizes);
}

void run_microsoft(const CallView& call) {
  Sizes sizes = read_sizes(call, call.input("input"), call.output("output"), call.input("position_ids"));
  sizes.ids_are_base = sizes.ids.rank() <= 1 && sizes.ids.size() == 1;
  require(sizes.ids_are_base || sizes.ids.is(DType::int64, {sizes.x.extent(0), sizes.tokens}),
          "position_ids must be one base or (B, S)");
  require(call.int_attribute("rotary_embedding_dim") == 0 || call.int_attribute("num_heads") > 0,
          "rotary_embedding_dim needs num_heads");
  require(sizes.tokens <= sizes.cos.extent(0) || call.int_attribute("is_packed_batching") == 1,
          "the caches must have at least S rows");
  rotate(call, sizes);
}

const Builtin<run_onnx> onnx_registration("rotary_embedding");
const Builtin<run_microsoft> microsoft_registration("rotary_embedding_ms");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
