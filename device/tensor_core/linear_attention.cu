#include "device/tensor_core/chunk_preparation.cuh"
#include "device/tensor_core/chunk_scan.cuh"
#include "device/tensor_core/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {
namespace {

/// Below this the recurrent kernel is faster.
constexpr std::int64_t least_tokens = 8;

struct Workspace {
  std::int64_t planes;
  std::int64_t chunk_count;

  explicit Workspace(const CallView& call)
      : planes(call.input("query").extent(0) * call.int_attribute("kv_num_heads")),
        chunk_count(ceil_div(call.input("query").extent(1), chunk_tokens)) {}

  std::int64_t chunks() const { return planes * chunk_count; }
  std::size_t bytes() const {
    return static_cast<std::size_t>(chunks()) * (sizeof(Chunk<__half>) + 1) +
           static_cast<std::size_t>(planes);
  }
};

/// From shapes and attributes alone.
bool suits(const CallView& call, const RecurrentSizes& sizes) {
  const TensorView query = call.input("query");
  return is_narrow(query.dtype()) && query.size() > 0 && query.extent(1) >= least_tokens &&
         call.int_attribute("state_window") == 0 && !call.optional_input("cu_seqlens") &&
         !call.optional_input("state_indices") && !sizes.decay_per_row &&
         sizes.query_heads <= sizes.value_heads && sizes.key_size <= most_key_size &&
         sizes.key_size % 8 == 0 && sizes.value_size > 0 && sizes.value_size <= 65535 &&
         sizes.value_size % 8 == 0 && Workspace(call).chunks() <= int32_limit &&
         shared_memory_limit() >= ChunkScan<__half>::shared_bytes;
}

std::size_t workspace_bytes(const CallView& call) {
  return suits(call, read_recurrent_sizes(call)) ? Workspace(call).bytes() : 0;
}

template <class T>
void run_chunked(const CallView& call, const RecurrentSizes& sizes) {
  const auto mixed = [](const TensorView& tensor) {
    return Mixed<T>{tensor.data<void>(), tensor && tensor.dtype() == DType::float32};
  };
  const Workspace workspace(call);
  auto* const chunks = call.workspace<Chunk<T>>();
  auto* const is_unfit = reinterpret_cast<bool*>(chunks + workspace.chunks());
  const ChunkedRule<T> p{sizes,
                         call.input("query").data<T>(),
                         call.input("key").data<T>(),
                         call.input("value").data<T>(),
                         sizes.is_gated ? mixed(call.input("decay")) : Mixed<T>{},
                         sizes.is_delta ? call.input("beta").data<T>() : nullptr,
                         mixed(call.optional_input("past_state")),
                         mixed(call.output("present_state")),
                         call.output("output").data<T>(),
                         call.input("query").extent(1),
                         static_cast<int>(workspace.chunk_count),
                         chunks,
                         is_unfit,
                         is_unfit + workspace.chunks()};
  const auto start = [&](auto kernel, dim3 grid, std::size_t shared_bytes) {
    launch(kernel, LaunchShape{grid, chunk_threads, call.stream(), shared_bytes, true}, p);
  };
  if (!vector_aligned(p.query, p.key, p.value, p.output)) return run_recurrence(call);
  run_recurrence(call, [&] {
    start(prepare_chunks_kernel<T>, static_cast<unsigned>(workspace.chunks()),
          ChunkPreparation<T>::shared_bytes);
    start(scan_chunks_kernel<T>,
          dim3(static_cast<unsigned>(workspace.planes),
               static_cast<unsigned>(ceil_div(sizes.value_size, scan_columns))),
          ChunkScan<T>::shared_bytes);
    return p.is_left;
  });
}

void run(const CallView& call) {
  const RecurrentSizes sizes = read_recurrent_sizes(call);
  if (!suits(call, sizes)) return run_recurrence(call);
  dispatch_narrow(call.input("query").dtype(), [&]<class T>(T) { run_chunked<T>(call, sizes); });
}

const Builtin<run, workspace_bytes> registration("linear_attention", traits(recurrent_features));

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
