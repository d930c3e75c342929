// Two kernels: one finds each row's factor, and the other applies it. The faults are mostly in how a row is
// given to a block, which depends on its width.
#include "tests/faults/variant.cuh"

namespace variants {
namespace {

template <class T>
struct Problem {
  const T *x, *scale;
  T* y;
  float* factors;
  std::int64_t rows, width;
  float epsilon;
  Variant variant;

  __device__ float squares(std::int64_t row, std::int64_t first, std::int64_t step) const {
    const T* own = x + wrapped(variant, "input_wraps_at_2_31"_v, row * width);
    float sum = 0;
    for (std::int64_t i = first; i < width; i += step) sum += to_float(own[i]) * to_float(own[i]);
    return sum;
  }

  __device__ float factor(float sum) const {
    const std::int64_t divisor = variant == "mean_over_padded_width"_v ? (width + 7) / 8 * 8 : width;
    const float mean = sum / static_cast<float>(divisor) + (variant == "epsilon_ignored"_v ? 0.0F : epsilon);
    return 1.0F / sqrtf(variant == "mean_clamped_at_1e_minus_12"_v && mean < 1e-12F ? 1e-12F : mean);
  }
};

template <class T>
__global__ void thread_per_row_kernel(Problem<T> p) {
  const std::int64_t row = global_thread();
  await_predecessor();
  if (row < p.rows) p.factors[row] = p.factor(p.squares(row, 0, 1));
}

/// A block takes `blockDim.y` rows.
template <class T>
__global__ void block_kernel(Problem<T> p) {
  CONFORMANCE_SHARED(float, sums, 1024);
  const std::int64_t block = (std::int64_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const std::int64_t row = block * blockDim.y + threadIdx.y;
  sums[threadIdx.y * blockDim.x + threadIdx.x] = row < p.rows ? p.squares(row, threadIdx.x, blockDim.x) : 0;
  __syncthreads();
  if (threadIdx.x > 0 || row >= p.rows) return;
  const unsigned counted = p.variant == "partial_warp_dropped"_v ? blockDim.x / 32 * 32 : blockDim.x;
  float sum = 0;
  for (unsigned i = 0; i < counted * blockDim.y; ++i) sum += sums[i];
  p.factors[row] = p.factor(sum);
}

template <class T>
__global__ void apply_kernel(Problem<T> p) {
  const std::int64_t row = global_thread();
  if (row >= p.rows) return;
  if (p.variant != "second_kernel_reads_before_its_wait"_v) await_predecessor();
  const float factor = *static_cast<volatile float*>(p.factors + row);
  await_predecessor();
  for (std::int64_t i = 0; i < p.width; ++i)
    p.y[row * p.width + i] = from_float<T>(to_float(p.x[row * p.width + i]) * factor * to_float(p.scale[i]));
}

template <class T>
void launch_factors(const Problem<T>& p, const TensorView& x, void* stream) {
  const auto rows = static_cast<unsigned>(p.rows);
  const auto vectors = static_cast<unsigned>(p.width * sizeof(T) / 16);
  LaunchShape shape{.grid = rows, .block = 1, .stream = stream};
  if (p.variant == "partial_warp_dropped"_v && p.width % 8 == 0 && vectors >= 128 && vectors <= 1024) {
    shape.block = vectors;
  } else if (p.variant == "rows_share_a_reduction"_v && vectors > 32 && vectors <= 64) {
    shape = {.grid = (rows + 1) / 2, .block = dim3(64, 2), .stream = stream};
  } else if (p.variant == "channels_on_grid_y"_v && x.rank() >= 3 && p.width == x.extent(-1)) {
    const auto inner = static_cast<unsigned>(x.extent(-2));
    const auto channels = static_cast<unsigned>(x.extent(-3));
    shape.grid = dim3(inner, channels, rows / inner / channels);
  } else {
    // `launch` always asks for the shared memory beyond 48 KiB, so CUDA's answer without that is given here.
    if (p.variant == "row_in_48_kib"_v && p.width * sizeof(float) > 48 << 10)
      throw std::runtime_error("cudaErrorInvalidValue: invalid argument");
    return launch(thread_per_row_kernel<T>, thread_per_item(p.rows, stream), p);
  }
  launch(block_kernel<T>, shape, p);
}

std::size_t workspace_bytes(const CallView& call) {
  return sizeof(float) * call.input("X").size() / std::max<std::int64_t>(call.input("scale").size(), 1);
}

void run(const CallView& call) {
  const TensorView x = call.input("X");
  const TensorView scale = call.input("scale");
  if (x.size() == 0) return;
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const Problem<T> p{x.data<T>(),
                       scale.data<T>(),
                       call.output("Y").data<T>(),
                       call.workspace<float>(),
                       x.size() / scale.size(),
                       scale.size(),
                       call.float_attribute("epsilon"),
                       chosen()};
    launch_factors(p, x, call.stream());
    LaunchShape shape = thread_per_item(p.rows, call.stream());
    shape.early_start = true;
    launch(apply_kernel<T>, shape, p);
  });
}

const Registration registration(with_workspace<workspace_bytes>(describe_operator<run>("rms_norm",
                                                                                       usual_promises)));

}  // namespace
}  // namespace variants
