#include <conformance/kernel.cuh>

using namespace conformance;

struct Pitches {
  std::int64_t gate, up, y;
};

template <class T>
__global__ void swiglu_kernel(const T* gate, const T* up, T* y, Pitches pitch, std::int64_t count,
                              std::int64_t width, float alpha) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const auto at = [&](std::int64_t row_pitch) { return i / width * row_pitch + i % width; };
  const float g = to_float(gate[at(pitch.gate)]);
  y[at(pitch.y)] = from_float<T>(g / (1.0F + __expf(-alpha * g)) * to_float(up[at(pitch.up)]));
}

static void swiglu(const CallView& call) {
  const TensorView gate = call.input("gate");
  const TensorView up = call.input("up");
  const TensorView y = call.output("Y");
  require(up.is_like(gate) && y.is_like(gate), "gate, up and Y must be alike");
  dispatch_float(gate.dtype(), [&]<class T>(T) {
    if (gate.size() == 0) return;
    launch(
        swiglu_kernel<T>,
        LaunchShape{
            .grid = static_cast<unsigned>((gate.size() + 255) / 256), .block = 256, .stream = call.stream()},
        gate.data<T>(), up.data<T>(), y.data<T>(), Pitches{gate.row_pitch(), up.row_pitch(), y.row_pitch()},
        gate.size(), gate.rank() > 0 ? gate.extent(-1) : 1, call.float_attribute("alpha"));
  });
}

CONFORMANCE_PLUGIN("swiglu", describe_operator<swiglu>("swiglu", CONFORMANCE_PROMISE_IN_PLACE |
                                                                     CONFORMANCE_PROMISE_STRIDED))
