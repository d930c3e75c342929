#include "device/kernels/elementwise.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

template <class T>
struct GatedAdd {
  const T* x;
  const T* y;
  const T* gate;
  T* output;
  Divisor width;

  template <int Width>
  struct Operands {
    Pack<T, Width> x, y;
    T gate;
  };

  template <int Width>
  __device__ __forceinline__ Operands<Width> load(std::int64_t index) const {
    const T* row_gate = gate + width.quotient(index);
    await_predecessor(x + index, y + index, row_gate);
    return {load_pack<Width>(x + index), load_pack<Width>(y + index), *row_gate};
  }

  template <int Width>
  __device__ __forceinline__ void finish(std::int64_t index, const Operands<Width>& in) const {
    // The contract rounds twice, in float32 too: the intrinsics keep nvcc from fusing the two steps.
    float result[Width];
    CONFORMANCE_UNROLL
    for (int i = 0; i < Width; ++i) result[i] = __fmul_rn(in.y[i], to_float(in.gate));
    const Pack<T, Width> product = round_pack<T>(result);
    CONFORMANCE_UNROLL
    for (int i = 0; i < Width; ++i) result[i] = __fadd_rn(in.x[i], product[i]);
    store_pack(output + index, round_pack<T>(result));
  }
};

void run(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView y = call.input("Y");
  const TensorView gate = call.input("gate");
  const TensorView output = call.output("output");
  require(x.rank() > 0 && x.extent(-1) > 0, "X needs a last axis that is not empty");
  require(x.size() <= elementwise_limit, "X has too many elements");
  require(y.is_like(x) && output.is_like(x), "Y and output must be like X");
  std::vector<std::int64_t> gate_shape = x.shape();
  gate_shape.back() = 1;
  require(gate.is(x.dtype(), gate_shape), "gate must be like X with a last axis of 1");

  dispatch_float(x.dtype(), [&]<class T>(T) {
    const GatedAdd<T> body{x.data<T>(), y.data<T>(), gate.data<T>(), output.data<T>(), Divisor(x.extent(-1))};
    launch_elementwise(body, x.size(),
                       x.extent(-1) % vector_width == 0 && vector_aligned(body.x, body.y, body.output),
                       call.stream());
  });
}

const Builtin<run> registration("gated_add");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
