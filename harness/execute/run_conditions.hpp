#pragma once

#include "harness/case/resolved_call.hpp"
#include "harness/execute/guarded_buffer.hpp"

namespace conformance {

/// How the inputs and the call reach the device.
enum class Delivery : std::uint8_t {
  direct,
  late_inputs,   ///< The inputs arrive on the stream just ahead of the call.
  slow_inputs,   ///< The same, from a kernel that lets its successor start first.
  read_at_once,  ///< The same as late_inputs, and the results are taken on the stream just after the call.
  graph,         ///< The call is captured, and first replayed on other inputs.
  last_graph,    ///< The graph of the last such run is replayed again, with the tensors where they were.
};

/// All that can differ between two runs of one call.
struct RunConditions {
  /// The check that a fault or a difference in this run counts against.
  std::string check;
  /// Completes "the run ...".
  std::string description;
  Placement placement = Placement::padded;
  /// With a name here, only that tensor is so placed.
  std::string only{};
  Poison poison = Poison::nan;
  int schedule = 0;
  Delivery delivery = Delivery::direct;
  std::map<std::string, Alias> aliases{};
  /// Made just before a call whose results are read at once, with their outputs elsewhere.
  int calls_ahead = 0;
  /// Whether to look for what costs time: host code in device memory, and hazards in global memory.
  bool is_thorough = false;
  bool rounds_otherwise = false;
  /// The call is known to keep to its stream, so the host need not wait for the device before and after it.
  bool trusts_stream = false;
  /// The stream may be stalled for longer, since a short stall has run out.
  bool is_patient = false;
};

}  // namespace conformance
