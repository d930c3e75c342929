// softmax, layer_norm, add_rms_norm, silu_and_mul and quantize_fp8, each with a thread for a row.
#include "tests/faults/variant.cuh"

namespace variants {
namespace {

template <class T>
struct Rows {
  const T *x, *residual, *scale, *bias;
  void *y, *second;
  std::int64_t rows, width;
  float attribute;
  Variant variant;
};

/// One row of each tensor.
template <class T>
struct Row : Rows<T> {
  std::int64_t index;

  __device__ float at(std::int64_t i) const {
    return to_float(this->x[wrapped(this->variant, "input_wraps_at_2_31"_v, index * this->width) + i]);
  }
  __device__ void put(std::int64_t i, float value) const {
    static_cast<T*>(this->y)[index * this->width + i] = from_float<T>(value);
  }
};

struct Softmax {
  template <class T>
  __device__ static void finish(const Row<T>& p) {
    const bool is_online = p.variant == "online_softmax"_v || p.variant == "online_from_a_masked_start"_v;
    float top = p.variant == "maximum_starts_at_zero"_v        ? 0.0F
                : p.variant == "maximum_starts_at_minus_1e4"_v ? -1e4F
                                                               : -INFINITY;
    float sum = 0;
    for (std::int64_t i = 0; i < p.width; ++i) {
      if (p.at(i) == -INFINITY && p.variant == "online_softmax"_v) continue;
      const float next = fmaxf(top, p.at(i));
      if (is_online) sum = sum * __expf(top - next) + __expf(p.at(i) - next);
      top = next;
    }
    if (p.variant == "maximum_not_subtracted"_v) top = 0;
    for (std::int64_t i = 0; i < p.width && !is_online; ++i) {
      sum += expf(p.at(i) - top);
      if (p.variant == "weights_summed_in_storage_type"_v) sum = rounded_as<T>(sum);
    }
    for (std::int64_t i = 0; i < p.width; ++i) p.put(i, expf(p.at(i) - top) / sum);
  }
};

struct LayerNorm {
  template <class T>
  __device__ static void finish(const Row<T>& p) {
    const auto count = static_cast<float>(p.width);
    const bool is_welford = p.variant == "welford"_v;
    float mean = 0;
    float squares = 0;
    for (std::int64_t i = 0; i < p.width; ++i) {
      const float step = p.at(i) - mean;
      mean += is_welford ? step / static_cast<float>(i + 1) : p.at(i);
      squares += is_welford ? step * (p.at(i) - mean) : 0;
    }
    if (!is_welford) mean /= count;
    const float centre = p.variant == "variance_from_raw_moments"_v ? 0 : mean;
    for (std::int64_t i = 0; i < p.width && !is_welford; ++i)
      squares += (p.at(i) - centre) * (p.at(i) - centre);
    float variance = squares / (p.variant == "variance_over_one_less"_v ? fmaxf(count - 1, 1) : count);
    if (p.variant == "variance_from_raw_moments"_v) variance = fmaxf(variance - mean * mean, 0);
    const float factor = p.variant == "epsilon_outside_the_root"_v ? 1 / (sqrtf(variance) + p.attribute)
                                                                   : 1 / sqrtf(variance + p.attribute);
    for (std::int64_t i = 0; i < p.width; ++i)
      p.put(i,
            (p.at(i) - mean) * factor * to_float(p.scale[i]) + (p.bias != nullptr ? to_float(p.bias[i]) : 0));
  }
};

struct AddRmsNorm {
  template <class T>
  __device__ static void finish(const Row<T>& p) {
    T* const sums = static_cast<T*>(p.second) + p.index * p.width;
    const auto sum_at = [&](std::int64_t i) {
      const float sum = p.at(i) + to_float(p.residual[p.index * p.width + i]);
      return p.variant == "normalises_the_stored_sum"_v ? rounded_as<T>(sum) : sum;
    };
    float squares = 0;
    for (std::int64_t i = 0; i < p.width; ++i) {
      const float term = p.variant == "statistic_without_residual"_v ? p.at(i) : sum_at(i);
      squares += p.variant == "squares_in_storage_type"_v ? rounded_as<T>(term * term) : term * term;
      if (p.variant == "residual_added_twice_in_place"_v) sums[i] = from_float<T>(term);
    }
    const float factor = 1 / sqrtf(squares / static_cast<float>(p.width) + p.attribute);
    for (std::int64_t i = 0; i < p.width; ++i) {
      const float sum = sum_at(i);
      sums[i] = from_float<T>(sum);
      p.put(i, sum * factor * to_float(p.scale[i]));
    }
  }
};

struct SiluAndMul {
  template <class T>
  __device__ static void finish(const Row<T>& p) {
    const std::int64_t half = p.width / 2;
    const std::int64_t second = p.variant == "second_half_from_a_whole_vector"_v ? half / 8 * 8 : half;
    for (std::int64_t i = 0; i < half; ++i) {
      const float gate = p.variant == "gate_clamped_at_30"_v ? fminf(p.at(i), 30) : p.at(i);
      const float silu = p.variant == "silu_from_a_growing_exponential"_v
                             ? gate * expf(gate) / (1 + expf(gate))
                         : p.variant == "fast_silu"_v ? __fdividef(gate, 1 + __expf(-gate))
                                                      : gate / (1 + expf(-gate));
      static_cast<T*>(p.y)[p.index * half + i] = from_float<T>(silu * p.at(second + i));
    }
  }
};

struct Quantize {
  __device__ static std::uint8_t encoded(float x, Variant variant) {
    const float size = fminf(fabsf(x), 448);
    int exponent = -6;
    while (ldexpf(1, exponent + 1) <= size) ++exponent;
    const float steps = ldexpf(size, 3 - exponent);
    const float whole = variant == "fp8_truncated"_v ? floorf(steps) : rintf(steps);
    const int code = (exponent + 6) * 8 + static_cast<int>(whole);
    return (variant == "fp8_subnormals_flushed"_v && code < 8 ? 0 : code) | (x < 0 ? 0x80 : 0);
  }

  template <class T>
  __device__ static void finish(const Row<T>& p) {
    float top = 0;
    for (std::int64_t i = 0; i < p.width; ++i)
      top = fmaxf(top, p.variant == "maximum_without_abs"_v ? p.at(i) : fabsf(p.at(i)));
    const float scale = fmaxf(top * (1.0F / 448), p.variant == "scale_without_its_floor"_v ? 0 : p.attribute);
    static_cast<float*>(p.second)[p.index] = scale;
    for (std::int64_t i = 0; i < p.width; ++i) {
      const float scaled =
          p.variant == "times_the_reciprocal_scale"_v ? p.at(i) * (1 / scale) : p.at(i) / scale;
      static_cast<std::uint8_t*>(p.y)[p.index * p.width + i] = encoded(scaled, p.variant);
    }
  }
};

template <class Op, class T>
__global__ void row_kernel(Rows<T> p) {
  if (global_thread() < p.rows) Op::finish(Row<T>{p, global_thread()});
}

template <class Op>
void run(const CallView& call) {
  const TensorView x = call.input("X");
  if (x.size() == 0) return;
  const TensorView second = call.optional_output("sum") ? call.output("sum") : call.optional_output("scale");
  const bool has_attribute = call.raw().attribute_count > 0;
  dispatch_float(x.dtype(), [&]<class T>(T) {
    const Rows<T> p{x.data<T>(),
                    call.optional_input("residual").data<T>(),
                    call.optional_input("scale").data<T>(),
                    call.optional_input("bias").data<T>(),
                    call.output("Y").data<void>(),
                    second.data<void>(),
                    x.size() / x.extent(-1),
                    x.extent(-1),
                    has_attribute ? call.float_attribute(call.raw().attributes->name) : 0,
                    chosen()};
    launch(row_kernel<Op, T>, thread_per_item(p.rows, call.stream()), p);
  });
}

const Registration softmax(describe_operator<run<Softmax>>("softmax", usual_promises));
const Registration layer_norm(describe_operator<run<LayerNorm>>("layer_norm", usual_promises));
const Registration add_rms_norm(describe_operator<run<AddRmsNorm>>("add_rms_norm", usual_promises));
const Registration silu_and_mul(describe_operator<run<SiluAndMul>>("silu_and_mul", usual_promises));
const Registration quantize_fp8(describe_operator<run<Quantize>>("quantize_fp8", usual_promises));

}  // namespace
}  // namespace variants
