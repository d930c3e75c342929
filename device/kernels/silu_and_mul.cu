#include "device/kernels/activations.cuh"
#include "device/kernels/elementwise.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

template <class T>
struct SiluAndMul {
  const T* x;
  T* y;
  Divisor half;

  template <int Width>
  struct Operands {
    Pack<T, Width> gate, up;
  };

  template <int Width>
  __device__ __forceinline__ Operands<Width> load(std::int64_t index) const {
    const T* gate = x + index + half.quotient(index) * half.value();
    await_predecessor(gate, gate + half.value());
    return {load_pack<Width>(gate), load_pack<Width>(gate + half.value())};
  }

  template <int Width>
  __device__ __forceinline__ void finish(std::int64_t index, const Operands<Width>& in) const {
    float result[Width];
    CONFORMANCE_UNROLL
    for (int i = 0; i < Width; ++i) result[i] = __fmul_rn(silu(in.gate[i]), in.up[i]);
    store_pack(y + index, round_pack<T>(result));
  }
};

void run(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView y = call.output("Y");
  require(x.rank() > 0 && x.extent(-1) > 0 && x.extent(-1) % 2 == 0,
          "X needs an even last axis that is not empty");
  std::vector<std::int64_t> shape = x.shape();
  shape.back() /= 2;
  require(y.is(x.dtype(), shape), "Y must be like X with half its last axis");
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const SiluAndMul<T> body{x.data<T>(), y.data<T>(), Divisor(shape.back())};
    launch_elementwise(body, y.size(), shape.back() % vector_width == 0 && vector_aligned(body.x, body.y),
                       call.stream());
  });
}

const Builtin<run> registration("silu_and_mul");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
