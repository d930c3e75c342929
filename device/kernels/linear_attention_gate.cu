#include "device/kernels/activations.cuh"
#include "device/kernels/elementwise.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

template <class T, bool WithBeta>
struct Gate {
  const T* a;
  const float* dt_bias;
  const float* decay_scale;
  const T* b;
  T* decay;
  T* beta;
  Divisor heads;

  template <int Width>
  struct Operands {
    Pack<T, Width> a, b;
    Pack<float, Width> bias, scale;
  };

  template <int Width>
  __device__ __forceinline__ Operands<Width> load(std::int64_t index) const {
    const std::int64_t head = heads.remainder(index);
    await_predecessor(a + index, b + (WithBeta ? index : 0), dt_bias + head, decay_scale + head,
                      decay + index);
    return {load_pack<Width>(a + index), WithBeta ? load_pack<Width>(b + index) : Pack<T, Width>{},
            load_pack<Width>(dt_bias + head), load_pack<Width>(decay_scale + head)};
  }

  template <int Width>
  __device__ __forceinline__ void finish(std::int64_t index, const Operands<Width>& in) const {
    float result[Width];
    CONFORMANCE_UNROLL
    for (int i = 0; i < Width; ++i) {
      result[i] = __fmul_rn(in.scale[i], softplus(__fadd_rn(in.a[i], in.bias[i])));
    }
    store_pack(decay + index, round_pack<T>(result));
    if constexpr (WithBeta) {
      CONFORMANCE_UNROLL
      for (int i = 0; i < Width; ++i) result[i] = sigmoid(in.b[i]);
      store_pack(beta + index, round_pack<T>(result));
    }
  }
};

template <class T, bool WithBeta>
void launch_gate(const CallView& call) {
  const TensorView a = call.input("a");
  const Gate<T, WithBeta> gate{a.data<T>(),
                               call.input("dt_bias").data<float>(),
                               call.input("decay_scale").data<float>(),
                               WithBeta ? call.input("b").data<T>() : nullptr,
                               call.output("decay").data<T>(),
                               call.optional_output("beta").data<T>(),
                               Divisor(a.extent(-1))};
  const bool vectorisable =
      a.extent(-1) % vector_width == 0 &&
      vector_aligned(gate.a, gate.dt_bias, gate.decay_scale, gate.b, gate.decay, gate.beta);
  launch_elementwise(gate, a.size(), vectorisable, call.stream());
}

void run(const CallView& call) {
  const TensorView a = call.input("a");
  require(a.rank() > 0, "a needs at least one axis");
  require(a.extent(-1) > 0 && a.extent(-1) <= int32_limit, "the last axis of a must be 1 to 2^31 - 1");
  require(a.size() <= elementwise_limit, "a has too many elements");
  for (const TensorView& parameter : {call.input("dt_bias"), call.input("decay_scale")}) {
    require(parameter.dtype() == DType::float32 && parameter.size() == a.extent(-1),
            "dt_bias and decay_scale must hold one float32 per head");
  }
  require(call.output("decay").is_like(a), "decay must be like a");
  const TensorView b = call.optional_input("b");
  const TensorView beta = call.optional_output("beta");
  require(!b || b.dtype() == a.dtype(), "b must have the type of a");
  require(!beta || (b && b.is_like(a) && beta.is_like(a)), "beta needs b, and both must be like a");

  dispatch_float(a.dtype(), [&]<class T>(T) { (beta ? launch_gate<T, true> : launch_gate<T, false>)(call); });
}

const Builtin<run> registration("linear_attention_gate");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
