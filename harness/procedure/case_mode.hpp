#pragma once

#include <cstdint>
#include <string>
#include <string_view>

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

enum class Profile : std::uint8_t {
  /// It serves the whole contract, and refuses what that refuses.
  whole_operator,
  /// It validates nothing, and may serve a part.
  bare_kernel,
};

/// As the check that is left out of a case, it means that nothing is run.
inline constexpr std::string_view every_check = "every check";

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

/// Thrown for a call that the implementation does not claim to serve. The case is a skip.
struct OutsideDomain {
  std::string reason;
};

}  // namespace conformance
