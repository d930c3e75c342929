// Faults of both rotary operators. Those of the rotation itself are in rotation.cuh.
#include "tests/faults/rotation.cuh"

namespace variants {
namespace {

struct Layout {
  std::int64_t tokens, heads, width;
  bool heads_outside, ids_are_base;
};

template <class T>
__global__ void rotary_kernel(const T* x, const std::int64_t* ids, T* y, std::int64_t count, Layout layout,
                              Tables<T> tables) {
  const Variant variant = tables.variant;
  const std::int64_t i = global_thread() + std::int64_t{blockIdx.y} * layout.tokens * layout.width;
  if (i >= count || (gridDim.y > 1 && global_thread() >= layout.tokens * layout.width)) return;
  const std::int64_t head = i / layout.width;
  const std::int64_t column = i % layout.width;
  const std::int64_t row = head / (layout.tokens * layout.heads);
  const bool outside = layout.heads_outside && variant != "rank_4_read_as_rank_3"_v;
  const std::int64_t step = (outside ? head : head / layout.heads) % layout.tokens;
  std::int64_t position = row * layout.tokens + step;
  if (layout.ids_are_base || (ids != nullptr && variant == "ids_as_base"_v)) {
    position = static_cast<std::int64_t>(static_cast<std::uint64_t>(ids[0]) +
                                         (variant == "base_without_offset"_v ? 0 : step));
  } else if (ids != nullptr) {
    position = ids[variant == "first_rows_ids_for_all"_v ? step : position];
  }
  if (variant == "tail_not_copied"_v && column >= 2 * tables.pairs) return;
  y[i] = tables.rotated(x + head * layout.width, column, position);
}

template <bool Onnx>
void run(const CallView& call) {
  const TensorView x = call.input(Onnx ? "X" : "input");
  const TensorView cos = call.input("cos_cache");
  const TensorView ids = call.optional_input("position_ids");
  if (x.size() == 0) return;
  const std::int64_t given_heads = call.int_attribute("num_heads");
  const std::int64_t width = x.rank() == 4     ? x.extent(3)
                             : given_heads > 0 ? x.extent(2) / given_heads
                                               : 2 * cos.extent(-1);
  const Layout layout{x.extent(-2), x.rank() == 4 ? x.extent(1) : x.extent(2) / width, width, x.rank() == 4,
                      ids && ids.rank() < 2};
  LaunchShape shape = thread_per_item(x.size(), call.stream());
  if (chosen() == "heads_on_grid_y"_v) {
    shape = thread_per_item(layout.tokens * width, call.stream());
    shape.grid.y = static_cast<unsigned>(x.extent(0) * layout.heads);
  }
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const Tables<T> tables{
        cos.data<T>(),  call.input("sin_cache").data<T>(),      cos.size() / cos.extent(-1),
        cos.extent(-1), call.int_attribute("interleaved") == 1, chosen(),
        width};
    launch(rotary_kernel<T>, shape, x.data<T>(), ids.data<std::int64_t>(),
           call.output(Onnx ? "Y" : "output").data<T>(), x.size(), layout, tables);
  });
}

// A thread reads its partner's element, so this kernel cannot run in place.
const std::uint32_t promises = chosen() == "in_place_overwrites_partner"_v
                                   ? usual_promises
                                   : usual_promises & ~CONFORMANCE_PROMISE_IN_PLACE;
const Registration onnx(describe_operator<run<true>>("rotary_embedding", promises));
const Registration microsoft(describe_operator<run<false>>("rotary_embedding_ms", promises));

}  // namespace
}  // namespace variants
