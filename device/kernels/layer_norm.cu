#include "device/kernels/registry.cuh"
#include "device/kernels/row_kernel.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

template <class T>
struct LayerNorm {
  const T *x, *scale, *bias;
  T* y;
  float inverse_width;
  float epsilon;

  template <class Chunk>
  __device__ __forceinline__ Floats load(const Chunk& chunk) const {
    return chunk.read(x + chunk.offset);
  }

  template <class Row>
  __device__ __forceinline__ void operator()(Row& row) const {
    const float mean = __fmul_rn(row.sum([](float value) { return value; }), inverse_width);
    const float squares =
        row.sum([=](float value) { return __fmul_rn(__fsub_rn(value, mean), __fsub_rn(value, mean)); });
    const float factor = rsqrtf(__fmaf_rn(squares, inverse_width, epsilon));
    row.for_each([&](const auto& chunk, Floats values) {
      const Floats weights = chunk.read(scale + chunk.column);
      const Floats shifts = bias != nullptr ? chunk.read(bias + chunk.column) : Floats{};
      CONFORMANCE_UNROLL
      for (int i = 0; i < vector_width; ++i) {
        values.items[i] =
            __fmaf_rn(__fmul_rn(__fsub_rn(values.items[i], mean), factor), weights.items[i], shifts.items[i]);
      }
      chunk.write(y + chunk.offset, round_pack<T>(values.items));
    });
  }
};

void run(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView scale = call.input("scale");
  const TensorView bias = call.optional_input("bias");
  const TensorView y = call.output("Y");
  const RowLayout layout = row_layout(x);
  require(y.is_like(x), "Y must be like X");
  require(scale.is(x.dtype(), {layout.width}) && (!bias || bias.is_like(scale)),
          "scale and bias must be like a row of X");
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const LayerNorm<T> body{x.data<T>(),
                            scale.data<T>(),
                            bias.data<T>(),
                            y.data<T>(),
                            1.0F / static_cast<float>(layout.width),
                            call.float_attribute("epsilon")};
    launch_rows(body, layout, vector_aligned(body.x, body.scale, body.bias, body.y), call.stream());
  });
}

const Builtin<run> registration("layer_norm");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
