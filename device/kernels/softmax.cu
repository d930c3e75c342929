#include "device/kernels/registry.cuh"
#include "device/kernels/split_rows.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

template <class T>
struct Softmax {
  const T* x;
  T* y;

  template <class Chunk>
  __device__ __forceinline__ Floats load(const Chunk& chunk) const {
    return chunk.read(x + chunk.offset);
  }

  template <class Row>
  __device__ __forceinline__ void operator()(Row& row) const {
    const float top = row.maximum([](float value) { return value; });
    auto weights = row.changed([=](float value) { return expf(__fsub_rn(value, top)); });
    const float share = __frcp_rn(weights.sum([](float weight) { return weight; }));
    weights.for_each([&](const auto& chunk, Floats values) {
      CONFORMANCE_UNROLL
      for (float& value : values.items) value = __fmul_rn(value, share);
      chunk.write(y + chunk.offset, round_pack<T>(values.items));
    });
  }
};

void run(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView y = call.output("Y");
  const RowLayout layout = row_layout(x);
  require(y.is_like(x), "Y must be like X");
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const Softmax<T> body{x.data<T>(), y.data<T>()};
    launch_long_rows(body, layout, vector_aligned(body.x, body.y), call);
  });
}

std::size_t workspace_bytes(const CallView& call) { return split_row_bytes(row_layout(call.input("X"))); }

const Builtin<run, workspace_bytes> registration("softmax");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
