#include "device/kernels/norm.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

void run(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView scale = call.input("scale");
  const TensorView gate = call.input("gate");
  const TensorView y = call.output("Y");
  const std::string_view activation = call.string_attribute("activation");
  const std::int64_t width = scale.size();
  require(activation == "silu" || activation == "swish" || activation == "sigmoid",
          "activation must be silu, swish or sigmoid");
  require(x.rank() > 0, "X needs at least one axis");
  require(gate.is_like(x) && y.is_like(x), "gate and Y must be like X");
  require(width > 0 && width <= int32_limit, "scale must have 1 to 2^31 - 1 elements");
  require(x.extent(-1) % width == 0, "the last axis of X must be a multiple of the size of scale");

  dispatch_float(x.dtype(), [&]<class T>(T) {
    dispatch_mixed<T>(scale.dtype(), x.dtype(), [&]<class S>(S) {
      (activation == "sigmoid"
           ? launch_norm<NormGate::sigmoid, T, S>
           : launch_norm<NormGate::silu, T, S>)(x.data<T>(), scale.data<S>(), gate.data<T>(), y.data<T>(),
                                                row_layout(x.size() / width, width), call);
    });
  });
}

const Builtin<run> registration("gated_rms_norm", {.features = "mixed_precision"});

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
