// Faults of memory, launch, stream and process, on the simplest operator.
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>

#include "tests/faults/pitched_add.cuh"
#include "tests/faults/undefined_uses.cuh"
#include "tests/faults/variant.cuh"

namespace variants {
namespace {

template <class T>
struct Problem {
  T* x;
  const T* y;
  const T* gate;
  T* output;
  std::int64_t count;
  std::int64_t width;
  int* done;
  Variant variant;
};

template <class T>
__device__ void stray(const Problem<T>& p) {
  const T junk = from_float<T>(1.0F);
  if (p.variant == "reads_past_end"_v) touch(p.y + p.count);
  if (p.variant == "vector_path_reads_past_end"_v && reinterpret_cast<std::uintptr_t>(p.y) % 16 == 0) {
    touch(p.y + p.count + 3);
  }
  if (p.variant == "reads_in_alignment_slack"_v && p.count * sizeof(T) % 16 != 0) touch(p.y + p.count);
  if (p.variant == "reads_before_start"_v) touch(p.x - 1);
  if (p.variant == "writes_past_end"_v) p.output[p.count] = junk;
  if (p.variant == "writes_before_start"_v) p.output[-1] = junk;
  for (std::int64_t i = p.count; p.variant == "last_vector_stored_whole"_v && i % 4 != 0; ++i)
    p.output[i] = junk;
  if (p.variant == "changes_input"_v) const_cast<T*>(p.gate)[0] = junk;
  if (p.variant == "overruns_workspace"_v) p.done[64] = 1;
  if (p.variant == "crashes_by_width"_v && p.width == 1) touch(reinterpret_cast<const T*>(0x10000 * p.width));
  if (p.variant == "crashes_by_width"_v && p.width == 2) __trap();
}

template <class T>
__device__ float sum_at(const Problem<T>& p, std::int64_t i) {
  const std::int64_t source = p.variant == "wraps_at_2_32"_v ? static_cast<std::uint32_t>(i) : i;
  const float gate = to_float(p.gate[source / p.width]);
  float y = to_float(p.y[source]);
  const bool is_in_whole_vector = i < p.count / 4 * 4;
  if (is_in_whole_vector && (p.variant == "assumes_alignment"_v || p.variant == "declares_alignment"_v)) {
    y = load_pack<4>(p.y + i / 4 * 4)[static_cast<int>(i % 4)];
  }
  if (p.variant == "flushes_subnormals"_v && fabsf(y) < 0x1p-126F) y *= 0.0F;
  if (p.variant == "doubles_subnormals"_v && fabsf(y) < 0x1p-126F) y *= 2.0F;
  if (p.variant == "halves_subnormals"_v && fabsf(y) < 0x1p-126F) y *= 0.5F;
  if (p.variant == "fused_multiply_add"_v) return __fmaf_rn(y, gate, to_float(p.x[i]));
  if (p.variant == "contracted_by_nvcc"_v) return to_float(p.x[i]) + rounded_as<T>(y * gate);
  if (p.variant == "product_through_output"_v) {
    p.output[i] = from_float<T>(__fmul_rn(y, gate));
    return __fadd_rn(to_float(p.x[i]), to_float(p.output[i]));
  }
  return __fadd_rn(to_float(p.x[source]), rounded_as<T>(__fmul_rn(y, gate)));
}

template <class T>
__global__ void gated_add_kernel(Problem<T> p) {
  const std::int64_t i =
      p.variant == "rows_on_grid_y"_v ? blockIdx.y * p.width + threadIdx.x : global_thread();
  if (p.variant != "reads_before_its_wait"_v) await_predecessor();
  if (i >= p.count || (p.variant == "trusts_workspace"_v && *p.done == 1)) return;
  const float sum = sum_at(p, i);
  await_predecessor();
  if (p.variant == "skips_nan_results"_v && isnan(sum)) return;
  if (p.variant == "converts_by_static_cast"_v) {
    p.output[i] = static_cast<T>(sum);
    return;
  }
  p.output[i] = from_float<T>(p.variant == "loses_negative_zero"_v && sum == 0.0F ? 0.0F : sum);
}

template <class T>
__global__ void epilogue_kernel(Problem<T> p) {
  stray(p);
  if (p.variant == "trusts_workspace"_v) *p.done = 1;
}

void crash_on_host(std::int64_t width) {
  if (width == 3) {
    std::puts("last words <b>\x1b[2J");
    std::abort();
  }
  if (width == 4) std::_Exit(0);
  if (width == 5) std::raise(SIGSEGV);
}

bool is_under_sanitizer() {
  std::ifstream arguments("/proc/self/cmdline");
  for (std::string argument; std::getline(arguments, argument, '\0');) {
    if (argument == "--sanitizer-batch") return true;
  }
  return false;
}

#ifndef __CUDACC__
__global__ void spin_kernel(const volatile int* flag) {
  while (*flag != 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}
#endif

void run(const CallView& call) {
  const Variant variant =
      chosen() == "wrong_under_sanitizer"_v && is_under_sanitizer() ? "fused_multiply_add"_v : chosen();
  const TensorView x = call.input("X");
  const TensorView output = call.output("output");
  if (variant == "writes_then_refuses"_v) memset_async(output.data<void>(), 0, 2, call.stream());
  require(x.rank() > 0 && x.extent(-1) > 0 && x.size() <= std::int64_t{256} * 0x7FFFFFFF,
          "X has an invalid shape");
  std::vector<std::int64_t> gate_shape = x.shape();
  gate_shape.back() = 1;
  require(call.input("gate").is(x.dtype(), gate_shape) && output.is_like(x),
          "gate or output has an invalid shape");
  if (variant != "checks_nothing"_v) require(call.input("Y").is_like(x), "Y must be like X");
  if (variant == "refuses_odd_widths"_v) require(x.extent(-1) % 2 == 0, "C must be even");
  if (variant == "unsupported"_v) throw Unsupported("not yet");
  if (variant == "crashes_by_width"_v) crash_on_host(x.extent(-1));
#ifndef __CUDACC__
  if (variant == "hangs"_v && x.extent(-1) == 2) {
    launch(spin_kernel, thread_per_item(1, call.stream()), call.workspace<int>());
  }
#endif
  if (x.size() == 0 && variant != "launches_empty_grid"_v) return;
  if (is_pitched(variant)) return launch_pitched_add(call);
  make_undefined_use(x, call.stream());
  if (variant == "waits_for_its_stream"_v) {
    std::uint16_t first = 0;
    read_back(&first, static_cast<const std::uint16_t*>(x.data<void>()), sizeof first, call.stream());
  }

  dispatch_float(x.dtype(), [&]<class T>(T) {
    const Problem<T> problem{x.data<T>(),
                             call.input("Y").data<T>(),
                             call.input("gate").data<T>(),
                             output.data<T>(),
                             x.size(),
                             x.extent(-1),
                             call.workspace<int>(),
                             variant};
    LaunchShape shape =
        thread_per_item(problem.count, variant == "default_stream"_v ? nullptr : call.stream());
    if (variant == "rows_on_grid_y"_v) {
      shape.grid = dim3(1, static_cast<unsigned>(problem.count / problem.width));
      shape.block = static_cast<unsigned>(problem.width);
    }
    if (variant == "too_many_threads"_v) shape.block = 2048;
    if (variant == "too_much_shared_memory"_v) shape.shared_bytes = 256 << 10;
    shape.early_start = variant == "reads_before_its_wait"_v || variant == "starts_early"_v;
    launch(gated_add_kernel<T>, shape, problem);
    launch(epilogue_kernel<T>, LaunchShape{.grid = 1, .block = 1, .stream = shape.stream}, problem);
  });
}

ConformanceOperator description() {
  ConformanceOperator op = describe_operator<run>("gated_add", usual_promises);
  op.workspace_bytes = [](const ConformanceCall*) {
    return chosen() == "asks_for_impossible_workspace"_v ? std::size_t{0} - 256 : std::size_t{256};
  };
  if (chosen() == "waits_for_its_stream"_v) op.promises &= ~CONFORMANCE_PROMISE_GRAPH_CAPTURE;
  if (is_pitched(chosen())) op.promises |= CONFORMANCE_PROMISE_STRIDED;
  if (chosen() == "lacks_bfloat16"_v) op.dtypes = CONFORMANCE_FLOAT32 | CONFORMANCE_FLOAT16;
  if (chosen() == "misspelt_id"_v) op.id = "gated_ad";
  if (chosen() == "declares_alignment"_v || chosen() == "reads_in_alignment_slack"_v) op.alignment = 16;
  return op;
}

const Registration registration(description());

}  // namespace
}  // namespace variants
