// add and mul.
#include "device/kernels/broadcast.cuh"
#include "device/kernels/elementwise.cuh"
#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD {
namespace {

/// An operand that is not broadcast. It keeps the parameters and the code short, which is what a small call's
/// time depends on.
struct Whole {
  __device__ __forceinline__ static std::int64_t locate(std::int64_t index) { return index; }
  template <int Width, class T>
  __device__ __forceinline__ static Pack<T, Width> load(const T* first) {
    return load_pack<Width>(first);
  }
};

template <class T, bool Multiply, class Layout>
struct Binary {
  const T* a;
  const T* b;
  T* c;
  Layout a_layout;
  Layout b_layout;

  template <int Width>
  struct Operands {
    Pack<T, Width> a, b;
  };

  template <int Width>
  __device__ __forceinline__ Operands<Width> load(std::int64_t index) const {
    const T* left = a + a_layout.locate(index);
    const T* right = b + b_layout.locate(index);
    await_predecessor(left, right);
    return {a_layout.template load<Width>(left), b_layout.template load<Width>(right)};
  }

  template <int Width>
  __device__ __forceinline__ void finish(std::int64_t index, const Operands<Width>& in) const {
    float result[Width];
    CONFORMANCE_UNROLL
    for (int i = 0; i < Width; ++i) {
      result[i] = Multiply ? __fmul_rn(in.a[i], in.b[i]) : __fadd_rn(in.a[i], in.b[i]);
    }
    store_pack(c + index, round_pack<T>(result));
  }
};

template <bool Multiply>
void run(const CallView& call) {
  const TensorView a = call.input("A");
  const TensorView b = call.input("B");
  const TensorView c = call.output("C");
  require(b.dtype() == a.dtype() && c.dtype() == a.dtype(), "A, B and C must have one type");
  require(c.rank() == std::max(a.rank(), b.rank()), "C must have the broadcast shape");
  for (int back = 1; back <= c.rank(); ++back) {
    const auto spans = [&](const TensorView& x) {
      return back <= x.rank() && x.extent(-back) == c.extent(-back);
    };
    require(spans(a) || spans(b), "C must have the broadcast shape");
  }
  const Broadcast a_layout(a.shape(), c.shape());
  const Broadcast b_layout(b.shape(), c.shape());

  dispatch_float(a.dtype(), [&]<class T>(T) {
    const auto launch_with = [&]<class Layout>(const Layout& left, const Layout& right, bool keeps_runs) {
      const Binary<T, Multiply, Layout> body{a.data<T>(), b.data<T>(), c.data<T>(), left, right};
      launch_elementwise(body, c.size(), keeps_runs && vector_aligned(body.a, body.b, body.c), call.stream());
    };
    if (a.size() == c.size() && b.size() == c.size()) return launch_with(Whole{}, Whole{}, true);
    launch_with(a_layout, b_layout,
                a_layout.keeps_runs_of(vector_width) && b_layout.keeps_runs_of(vector_width));
  });
}

const Builtin<run<false>> add_registration("add");
const Builtin<run<true>> mul_registration("mul");

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD
