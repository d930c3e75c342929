#include "device/kernels/norm.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

void run(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView scale = call.input("scale");
  const TensorView y = call.output("Y");
  const std::int64_t axis = call.int_attribute("axis");
  require(axis >= -x.rank() && axis < x.rank(), "axis must name an axis of X");
  require(y.is_like(x), "Y must be like X");
  std::vector<std::int64_t> group_shape = x.shape();
  group_shape.erase(group_shape.begin(), group_shape.begin() + (axis < 0 ? axis + x.rank() : axis));
  require(scale.shape() == group_shape, "scale must have the shape of X from axis on");
  require(scale.size() > 0, "the normalised axes must not be empty");

  dispatch_float(x.dtype(), [&]<class T>(T) {
    dispatch_mixed<T>(scale.dtype(), x.dtype(), [&]<class S>(S) {
      launch_norm<NormGate::none, T>(x.data<T>(), scale.data<S>(), nullptr, y.data<T>(),
                                     row_layout(x.size() / scale.size(), scale.size()), call);
    });
  });
}

const Builtin<run> registration("rms_norm", {.features = "mixed_precision"});

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
