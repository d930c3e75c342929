// Faults of barriers, shared memory, summation and rounding.
#include "tests/faults/variant.cuh"

namespace variants {
namespace {

constexpr unsigned norm_threads = 64;

template <class T>
struct Problem {
  const T* x;
  const T* scale;
  const T* gate;
  T* y;
  std::int64_t width;
  float epsilon;
  bool silu;
  bool backwards;
  Variant variant;
};

template <class T>
__device__ float partial_sum(const Problem<T>& p, const T* x) {
  const unsigned workers = p.variant == "serial_sum"_v ? 1 : blockDim.x;
  float sum = 0.0F;
  for (std::int64_t i = threadIdx.x; i < p.width && threadIdx.x < workers; i += workers) {
    sum = __fadd_rn(sum, __fmul_rn(to_float(x[i]), to_float(x[i])));
    if (p.variant == "sums_in_t"_v) sum = rounded_as<T>(sum);
  }
  return sum;
}

template <class T>
__device__ float inverse_rms(const Problem<T>& p, const T* x, const float* partials) {
  if (p.variant == "float64"_v) {
    double sum = 0;
    for (std::int64_t i = 0; i < p.width; ++i) sum += static_cast<double>(to_float(x[i])) * to_float(x[i]);
    return static_cast<float>(1 / sqrt(sum / static_cast<double>(p.width) + p.epsilon));
  }
  if (p.variant == "rescales_by_the_row_maximum"_v) {
    float largest = 0;
    float scaled = 0;
    for (std::int64_t i = 0; i < p.width; ++i) largest = fmaxf(largest, fabsf(to_float(x[i])));
    for (std::int64_t i = 0; i < p.width; ++i) {
      scaled += to_float(x[i]) / largest * (to_float(x[i]) / largest);
    }
    return 1.0F / sqrtf(scaled / static_cast<float>(p.width) * largest * largest + p.epsilon);
  }
  float sum = 0.0F;
  for (unsigned i = 0; i < blockDim.x; ++i) {
    sum = __fadd_rn(sum, partials[p.backwards ? blockDim.x - 1 - i : i]);
  }
  const float mean = sum / static_cast<float>(p.width);
  return p.variant == "epsilon_outside_root"_v ? 1.0F / (sqrtf(mean) + p.epsilon)
                                               : 1.0F / sqrtf(mean + p.epsilon);
}

template <class T>
__device__ T finish(const Problem<T>& p, float x, float r, float scale, float gate) {
  float opening = 1.0F / (1.0F + expf(-gate));
  if (p.variant == "contract_formulas"_v && !(gate > 0.0F)) opening = 1.0F - 1.0F / (1.0F + expf(gate));
  if (p.silu) opening *= gate;
  float y = x * r * scale;
  if (p.variant == "other_association"_v) y = scale * r * x;
  if (p.variant == "rounds_twice"_v) y = rounded_as<T>(y);
  y *= opening;
  if (p.variant == "swallows_nan"_v) y = fminf(y, __uint_as_float(0x7F800000U));
  if (p.variant == "truncates"_v) y = __uint_as_float(__float_as_uint(y) & 0xFFFF0000U);
  return from_float<T>(y);
}

template <class T>
__global__ void norm_kernel(Problem<T> p) {
  CONFORMANCE_SHARED(float, partials, norm_threads);
  CONFORMANCE_SHARED(float, factor, 1);
  const std::int64_t base = std::int64_t{blockIdx.x} * p.width;
  partials[threadIdx.x] = partial_sum(p, p.x + base);
  if (p.variant == "overruns_shared"_v && threadIdx.x == 0) partials[p.width * 64] = 0.0F;
  // These can hang a GPU, so the catalogue runs them on the other backends only.
  if (p.variant == "divergent_barrier"_v && threadIdx.x < 32) __syncthreads();
  if (p.variant == "divergent_shuffle"_v && threadIdx.x < 16) __shfl_xor_sync(0xFFFFFFFFU, 0, 1);
  if (p.variant == "underruns_shared"_v && threadIdx.x == 0) touch(partials - 1);
  __syncthreads();
  if (p.variant == "harmless_race"_v && threadIdx.x == 32) touch(factor);
  if (threadIdx.x == 0) factor[0] = inverse_rms(p, p.x + base, partials);
  if (p.variant != "missing_barrier"_v) __syncthreads();
  for (std::int64_t i = threadIdx.x; i < p.width; i += blockDim.x) {
    p.y[base + i] =
        finish(p, to_float(p.x[base + i]), factor[0], to_float(p.scale[i]), to_float(p.gate[base + i]));
  }
}

void run(const CallView& call) {
  static unsigned calls = 0;
  const Variant variant = chosen();
  const TensorView x = call.input("X");
  const std::int64_t width = call.input("scale").size();
  const std::int64_t groups = x.size() / width;
  if (groups == 0) return;
  const bool backwards =
      variant == "backward_sum"_v || (variant == "order_changes_by_call"_v && calls++ % 2 == 1) ||
      ((variant == "order_changes_by_batch"_v || variant == "promises_nothing"_v) && groups == 1);
  dispatch_float(x.dtype(), [&]<class T>(T) {
    launch(norm_kernel<T>,
           LaunchShape{.grid = static_cast<unsigned>(groups),
                       .block = groups > 10000 ? 1 : norm_threads,
                       .stream = call.stream()},
           Problem<T>{x.data<T>(), call.input("scale").data<T>(), call.input("gate").data<T>(),
                      call.output("Y").data<T>(), width, call.float_attribute("epsilon"),
                      call.string_attribute("activation") != "sigmoid", backwards, variant});
  });
}

const Registration registration(describe_operator<run>("gated_rms_norm", chosen() == "promises_nothing"_v
                                                                             ? 0
                                                                             : promises_of_its_own));

}  // namespace
}  // namespace variants
