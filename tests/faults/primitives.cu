// The operators that chains and layers are made of.
#include "tests/faults/variant.cuh"

namespace variants {
namespace {

/// An operand's extents, innermost first and padded with ones.
struct Extents {
  explicit Extents(const TensorView& tensor) {
    for (int back = 1; back <= 8; ++back) of[back - 1] = back <= tensor.rank() ? tensor.extent(-back) : 1;
  }

  __device__ std::int64_t locate(std::int64_t index, const Extents& output, Variant variant) const {
    std::int64_t offset = 0;
    std::int64_t stride = 1;
    for (std::int64_t axis = 0, rest = index; axis < 8; rest /= output.of[axis], stride *= of[axis++]) {
      offset += rest % output.of[axis] % of[axis] * stride;
    }
    return variant == "broadcasts_by_repeating"_v ? index % stride : offset;
  }

  std::int64_t of[8];
};

template <class T>
__global__ void binary_kernel(const T* a, const T* b, T* c, Extents of_a, Extents of_b, Extents of_c,
                              std::int64_t count, bool multiply, Variant variant) {
  const std::int64_t i = global_thread();
  if (i >= count) return;
  const float x = to_float(a[of_a.locate(i, of_c, variant)]);
  const float y = to_float(b[of_b.locate(i, of_c, variant)]);
  if (variant == "zero_skips_product"_v && multiply && (x == 0 || y == 0)) {
    c[i] = from_float<T>(0);
  } else {
    c[i] = from_float<T>(multiply ? __fmul_rn(x, y) : __fadd_rn(x, y));
  }
}

template <bool Multiply>
void run_binary(const CallView& call) {
  const TensorView a = call.input("A");
  const TensorView b = call.input("B");
  const TensorView c = call.output("C");
  if (c.size() == 0) return;
  dispatch_float(a.dtype(), [&]<class T>(T) {
    launch(binary_kernel<T>, thread_per_item(c.size(), call.stream()), a.data<T>(), b.data<T>(), c.data<T>(),
           Extents(a), Extents(b), Extents(c), c.size(), Multiply, chosen());
  });
}

enum class Function : std::uint8_t { cast, sigmoid, softplus };

__device__ float apply(Function function, float x, Variant variant) {
  if (function == Function::cast) {
    if (variant == "saturates"_v && fabsf(x) > 65504 && !isinf(x)) return copysignf(65504, x);
    return variant == "ties_away_from_zero"_v && isfinite(x) && x != 0
               ? __uint_as_float(__float_as_uint(x) | 1U)
               : x;
  }
  if (function == Function::softplus) {
    return x > (variant == "threshold_too_low"_v ? 10.0F : 20.0F) ? x : log1pf(expf(x));
  }
  if (variant == "argument_clamped"_v) x = x < -15 ? -15 : x;
  if (variant == "fast_intrinsics"_v) return __fdividef(1.0F, 1.0F + __expf(-x));
  return 1.0F / (1.0F + expf(-x));
}

template <class From, class To>
__global__ void unary_kernel(const From* x, To* y, std::int64_t count, Function function, Variant variant) {
  const std::int64_t i = global_thread();
  if (i < count) y[i] = from_float<To>(apply(function, to_float(x[i]), variant));
}

template <Function F>
void run_unary(const CallView& call) {
  const TensorView x = call.input(F == Function::cast ? "input" : "X");
  const TensorView y = call.output(F == Function::cast ? "output" : "Y");
  if (x.size() == 0) return;
  dispatch_float(x.dtype(), [&]<class From>(From) {
    dispatch_float(y.dtype(), [&]<class To>(To) {
      launch(unary_kernel<From, To>, thread_per_item(x.size(), call.stream()), x.data<From>(), y.data<To>(),
             x.size(), F, chosen());
    });
  });
}

const Registration add_registration(describe_operator<run_binary<false>>("add", usual_promises));
const Registration mul_registration(describe_operator<run_binary<true>>("mul", usual_promises));
const Registration cast_registration(describe_operator<run_unary<Function::cast>>("cast", usual_promises));
const Registration sigmoid_registration(describe_operator<run_unary<Function::sigmoid>>("sigmoid",
                                                                                        usual_promises));
const Registration softplus_registration(describe_operator<run_unary<Function::softplus>>("softplus",
                                                                                          usual_promises));

}  // namespace
}  // namespace variants
