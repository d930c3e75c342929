// Faults of optional outputs and of softplus's tails.
#include "tests/faults/variant.cuh"

namespace variants {
namespace {

__device__ float softplus(float x, Variant variant) {
  if (variant == "exp_overflows"_v) return log1pf(expf(x));
  if (variant == "contract_formulas"_v) return x > 0.0F ? x + logf(expf(-x) + 1.0F) : logf(expf(x) + 1.0F);
  if (variant == "float64"_v) return x > 40.0F ? x : static_cast<float>(log1p(exp(static_cast<double>(x))));
  return x > 20.0F ? x : log1pf(expf(x));
}

template <class T>
__global__ void gate_kernel(const T* a, const float* bias, const float* scale, const T* b, T* decay, T* beta,
                            bool with_beta, std::int64_t count, std::int64_t heads, Variant variant) {
  const std::int64_t i = global_thread();
  if (i >= count) return;
  decay[i] = from_float<T>(scale[i % heads] * softplus(to_float(a[i]) + bias[i % heads], variant));
  if (with_beta) beta[i] = from_float<T>(1.0F / (1.0F + expf(-to_float(b[i]))));
}

void run(const CallView& call) {
  static void* last_beta = nullptr;
  const Variant variant = chosen();
  const TensorView a = call.input("a");
  const TensorView b = call.optional_input("b");
  const TensorView beta = call.optional_output("beta");
  if (beta || variant != "remembers_beta"_v) last_beta = beta.data<void>();
  const bool with_beta = variant == "beta_follows_b"_v ? static_cast<bool>(b) : last_beta != nullptr;
  if (a.size() == 0) return;
  dispatch_float(a.dtype(), [&]<class T>(T) {
    launch(gate_kernel<T>, thread_per_item(a.size(), call.stream()), a.data<T>(),
           call.input("dt_bias").data<float>(), call.input("decay_scale").data<float>(), b.data<T>(),
           call.output("decay").data<T>(), static_cast<T*>(last_beta), with_beta, a.size(), a.extent(-1),
           variant);
  });
}

// The larger call of graph_lifetime would meet the remembered pointer first.
const std::uint32_t promises =
    promises_of_its_own &
    ~(chosen() == "remembers_beta"_v ? std::uint32_t{CONFORMANCE_PROMISE_GRAPH_CAPTURE} : 0U);
const Registration registration(describe_operator<run>("linear_attention_gate", promises));

}  // namespace
}  // namespace variants
