#pragma once

#include <cstdint>

namespace conformance {

/// How much of a case is run.
enum class CaseMode : std::uint8_t {
  in_full,
  /// One tensor is guarded at a time and no work overlaps, to find the tensor of a fault that has no address.
  locating,
  /// Only each call's first run, which tells quickly whether a failure is still there.
  first_run_only,
  /// No call reaches the implementation, so whatever goes wrong is the harness's own doing.
  without_implementation,
};

/// The state that a case leaves its process in. After any but the first, that can run no more cases.
enum class Aftermath : std::uint8_t {
  usable,
  faulted,
  /// The case should be run again in the mode `locating`.
  faulted_somewhere,
  /// The fault came while the implementation was not running.
  faulted_between_runs,
};

/// Thrown once a failure is recorded that leaves nothing more to check.
struct CaseEnded {
  Aftermath aftermath = Aftermath::usable;
};

}  // namespace conformance
