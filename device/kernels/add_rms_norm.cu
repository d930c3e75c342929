#include "device/kernels/registry.cuh"
#include "device/kernels/row_kernel.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

template <class T>
struct AddRmsNorm {
  const T *x, *residual, *scale;
  T *y, *sum;
  float inverse_width;
  float epsilon;

  template <class Chunk>
  __device__ __forceinline__ Floats load(const Chunk& chunk) const {
    Floats values = chunk.read(x + chunk.offset);
    const Floats others = chunk.read(residual + chunk.offset);
    CONFORMANCE_UNROLL
    for (int i = 0; i < vector_width; ++i) values.items[i] = __fadd_rn(values.items[i], others.items[i]);
    return values;
  }

  template <class Row>
  __device__ __forceinline__ void operator()(Row& row) const {
    const float factor = rsqrtf(__fmaf_rn(row.sum_of_squares(), inverse_width, epsilon));
    row.for_each([&](const auto& chunk, Floats values) {
      const Floats weights = chunk.read(scale + chunk.column);
      chunk.write(sum + chunk.offset, round_pack<T>(values.items));
      CONFORMANCE_UNROLL
      for (int i = 0; i < vector_width; ++i)
        values.items[i] = __fmul_rn(__fmul_rn(values.items[i], factor), weights.items[i]);
      chunk.write(y + chunk.offset, round_pack<T>(values.items));
    });
  }
};

void run(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView residual = call.input("residual");
  const TensorView scale = call.input("scale");
  const TensorView y = call.output("Y");
  const TensorView sum = call.output("sum");
  const RowLayout layout = row_layout(x);
  require(residual.is_like(x) && y.is_like(x) && sum.is_like(x), "residual, Y and sum must be like X");
  require(scale.is(x.dtype(), {layout.width}), "scale must be like a row of X");
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const AddRmsNorm<T> body{x.data<T>(),
                             residual.data<T>(),
                             scale.data<T>(),
                             y.data<T>(),
                             sum.data<T>(),
                             1.0F / static_cast<float>(layout.width),
                             call.float_attribute("epsilon")};
    launch_rows(body, layout, vector_aligned(body.x, body.residual, body.scale, body.y, body.sum),
                call.stream());
  });
}

const Builtin<run> registration("add_rms_norm");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
