// cast, sigmoid and softplus.
#include "device/kernels/activations.cuh"
#include "device/kernels/elementwise.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

enum class Function : std::uint8_t { identity, sigmoid, softplus };

template <Function F, class From, class To>
struct Unary {
  const From* input;
  To* output;

  template <int Width>
  using Operands = Pack<From, Width>;

  template <int Width>
  __device__ __forceinline__ Operands<Width> load(std::int64_t index) const {
    await_predecessor(input + index);
    return load_pack<Width>(input + index);
  }

  template <int Width>
  __device__ __forceinline__ void finish(std::int64_t index, const Operands<Width>& x) const {
    float result[Width];
    CONFORMANCE_UNROLL
    for (int i = 0; i < Width; ++i) {
      result[i] = F == Function::sigmoid ? sigmoid(x[i]) : F == Function::softplus ? softplus(x[i]) : x[i];
    }
    store_pack(output + index, round_pack<To>(result));
  }
};

template <Function F, class From, class To>
void launch_unary(const TensorView& input, const TensorView& output, void* stream) {
  const Unary<F, From, To> body{input.data<From>(), output.data<To>()};
  // By measurement. Two stores from one thread would each fill only half of the sectors that they touch.
  constexpr int width = sizeof(To) == 4 || F == Function::sigmoid ? 4 : 8;
  constexpr int depth = sizeof(To) == 2 && F == Function::sigmoid ? 4 : 2;
  launch_elementwise<width, depth>(body, input.size(), vector_aligned(body.input, body.output), stream);
}

template <Function F>
void run_activation(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView y = call.output("Y");
  require(y.is_like(x), "Y must be like X");
  dispatch_float(x.dtype(), [&]<class T>(T) { launch_unary<F, T, T>(x, y, call.stream()); });
}

void run_cast(const CallView& call) {
  const TensorView input = call.input("input");
  const TensorView output = call.output("output");
  require(name_of(output.dtype()) == call.string_attribute("to") && output.shape() == input.shape(),
          "output must have the shape of input and the type named by to");
  dispatch_float(input.dtype(), [&]<class From>(From) {
    dispatch_float(output.dtype(), [&]<class To>(To) {
      launch_unary<Function::identity, From, To>(input, output, call.stream());
    });
  });
}

const Builtin<run_cast> cast_registration("cast");
const Builtin<run_activation<Function::sigmoid>> sigmoid_registration("sigmoid");
const Builtin<run_activation<Function::softplus>> softplus_registration("softplus");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
