// gated_add as a plugin. The same source builds for the GPU and for the emulator.
#include <conformance/kernel.cuh>

using namespace conformance;

/// The rows of a tensor, which may lie further apart than they are wide.
template <class T>
struct Rows {
  T* data;
  std::int64_t pitch;

  // row_pitch() answers "unsupported" for any other layout.
  explicit Rows(const TensorView& tensor) : data(tensor.data<T>()), pitch(tensor.row_pitch()) {}
  __device__ T* operator[](std::int64_t row) const { return data + row * pitch; }
};

template <class T>
__global__ void gated_add_kernel(Rows<T> x, Rows<T> y, Rows<T> gate, Rows<T> output, std::int64_t count,
                                 std::int64_t width) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const std::int64_t row = i / width;
  const std::int64_t column = i % width;
  // The contract rounds twice. With `*` and `+`, nvcc would fuse the two steps in float32.
  const T product = from_float<T>(__fmul_rn(to_float(y[row][column]), to_float(gate[row][0])));
  output[row][column] = from_float<T>(__fadd_rn(to_float(x[row][column]), to_float(product)));
}

static void gated_add(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView y = call.input("Y");
  const TensorView gate = call.input("gate");
  const TensorView output = call.output("output");
  require(x.rank() > 0 && x.extent(-1) > 0, "X needs a last axis that is not empty");
  require(y.is_like(x) && output.is_like(x), "Y and output must be like X");
  std::vector<std::int64_t> gate_shape = x.shape();
  gate_shape.back() = 1;
  require(gate.is(x.dtype(), gate_shape), "gate must be like X with a last axis of 1");

  const std::int64_t blocks = (x.size() + 255) / 256;
  require(blocks <= 0x7FFFFFFF, "X has too many elements");
  dispatch_float(x.dtype(), [&]<class T>(T) {
    if (blocks == 0) return;
    launch(gated_add_kernel<T>,
           LaunchShape{.grid = static_cast<unsigned>(blocks), .block = 256, .stream = call.stream()},
           Rows<T>(x), Rows<T>(y), Rows<T>(gate), Rows<T>(output), x.size(), x.extent(-1));
  });
}

CONFORMANCE_PLUGIN("example",
                   describe_operator<gated_add>("gated_add", CONFORMANCE_PROMISE_IN_PLACE |
                                                                 CONFORMANCE_PROMISE_GRAPH_CAPTURE |
                                                                 CONFORMANCE_PROMISE_STRIDED))
