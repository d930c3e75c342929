#include "device/kernels/gqa_stages.cuh"
#include "device/tensor_core/flash_attention.cuh"
#include "device/tensor_core/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {
namespace {

/// Up to here a plane's queries fill too little of a prefill block.
constexpr std::int64_t most_decode_queries = 32;

/// Keys are split only until each multiprocessor has the blocks that fit on it.
template <class Layout, int Keys>
GqaShape divided(GqaShape shape, std::int64_t residents) {
  const std::int64_t queries = shape.tokens * shape.group();
  shape.query_tiles = ceil_div(queries, Layout::queries);
  const std::int64_t wanted =
      residents * multiprocessor_count() / (shape.batch * shape.kv_heads * shape.query_tiles);
  const std::int64_t splits =
      std::clamp<std::int64_t>(wanted, 1, most_gqa_splits(shape.kv_heads, queries, shape.total_length));
  shape.keys_per_split = ceil_div(shape.total_length, splits * Keys) * Keys;
  shape.splits = ceil_div(shape.total_length, shape.keys_per_split);
  return shape;
}

/// Longer tiles of keys need fewer barriers, but more registers and shared memory.
template <class T, int Head, Phase P,
          int Keys = P == Phase::prefill && Head <= 128 ? 2 * tile_rows : tile_rows>
void run_as(const CallView& call, const GqaShape& given) {
  using Layout = FlashLayout<Head, P, Keys>;
  const auto residents = static_cast<std::int64_t>(shared_memory_limit() / Layout::shared_bytes);
  if constexpr (Keys > tile_rows && Head > 64) {
    if (residents == 0) return run_as<T, Head, P, tile_rows>(call, given);
  }
  if (residents == 0) return run_gqa(call);
  const GqaShape shape = divided<Layout, Keys>(given, P == Phase::prefill ? 1 : residents);
  const TensorView query = call.input("query");
  const bool rotates = call.int_attribute("do_rotary") == 1;
  prepare_gqa(call, shape, rotates);
  launch(flash_kernel<T, Head, P, Keys>,
         LaunchShape{
             .grid = static_cast<unsigned>(shape.batch * shape.kv_heads * shape.splits * shape.query_tiles),
             .block = Layout::threads,
             .stream = call.stream(),
             .shared_bytes = Layout::shared_bytes,
             .early_start = true},
         describe_attention<T>(call, shape), rotates ? nullptr : query.data<T>(), query.extent(2));
  if (shape.splits > 1) merge_gqa_splits(call, shape);
}

template <class T>
bool suits(const CallView& call, const GqaShape& shape) {
  const Attention<T> p = describe_attention<T>(call, shape);
  return p.is_plain() && p.sinks == nullptr && !p.has_zero_sink && shape.head_size <= 256 &&
         shape.queries() > 0 && std::max(shape.queries(), shape.total_length) < int32_limit / 2 &&
         vector_aligned(call.input("query").data<T>(), p.keys, p.values, p.output);
}

template <class T, Phase P>
void run_phase(const CallView& call, const GqaShape& shape) {
  (shape.head_size <= 64    ? run_as<T, 64, P>
   : shape.head_size <= 128 ? run_as<T, 128, P>
                            : run_as<T, 256, P>)(call, shape);
}

void run(const CallView& call) {
  const GqaShape shape = read_gqa_shape(call);
  if (!is_narrow(call.input("query").dtype())) return run_gqa(call);
  dispatch_narrow(call.input("query").dtype(), [&]<class T>(T) {
    if (!suits<T>(call, shape)) return run_gqa(call);
    const bool decodes = shape.tokens * shape.group() <= most_decode_queries;
    (decodes ? run_phase<T, Phase::decode> : run_phase<T, Phase::prefill>)(call, shape);
  });
}

const Builtin<run, gqa_workspace_bytes> registration("group_query_attention", traits(gqa_features));

}  // namespace
}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
