// Faults that any operator can have, in where its work goes and in what it keeps for the next call.
#pragma once

#include <map>
#include <string>

#include "tests/faults/variant.cuh"

namespace variants {

/// Kept from call to call. It grows to twice what is needed.
inline void* cached_workspace(std::size_t bytes) {
  static void* kept = nullptr;
  static std::size_t room = 0;
  if (bytes <= room) return kept;
  if (kept != nullptr && chosen() == "cached_workspace_freed"_v) device_free(kept);
  room = 2 * bytes;
  return kept = device_allocate(room);
}

inline std::map<std::string, std::int32_t (*)(const ConformanceCall*)>& own_runs() {
  static std::map<std::string, std::int32_t (*)(const ConformanceCall*)> by_id;
  return by_id;
}

inline std::int32_t run_with_cached_workspace(const ConformanceCall* given) {
  ConformanceCall call = *given;
  call.workspace = cached_workspace(call.workspace_bytes);
  return own_runs().at(call.op)(&call);
}

inline std::int32_t run_on_side_stream(const ConformanceCall* given) {
  static void* const side = create_stream();
  ConformanceCall call = *given;
  call.stream = side;
  wait_for_stream(side, given->stream);
  const std::int32_t status = own_runs().at(call.op)(&call);
  if (chosen() == "side_stream_joined"_v) wait_for_stream(given->stream, side);
  return status;
}

inline void wrap_run(ConformanceOperator& op) {
  own_runs().emplace(op.id, op.run);
  if (chosen() == "cached_workspace_freed"_v || chosen() == "cached_workspace_kept"_v)
    op.run = run_with_cached_workspace;
  if (chosen() == "side_stream_not_joined"_v || chosen() == "side_stream_joined"_v)
    op.run = run_on_side_stream;
  // A capture would show the missing join by itself.
  if (chosen() == "side_stream_not_joined"_v) op.promises &= ~CONFORMANCE_PROMISE_GRAPH_CAPTURE;
}

}  // namespace variants
