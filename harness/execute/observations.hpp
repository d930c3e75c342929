// What one run showed. Whether any of it is a failure is for the checks to say.
#pragma once

#include "harness/execute/abi_call.hpp"
#include "harness/execute/guarded_buffer.hpp"

namespace conformance {

/// A stretch of memory that the call had no business writing to.
struct WatchedMemory {
  enum class Kind : std::uint8_t { canaries, input, of_refused_call };

  Kind kind;
  const GuardedBuffer* buffer;
  /// Null if nothing changed.
  const std::byte* first_change = nullptr;
};

struct Observations {
  Answer answer{};
  /// Whether the results differ in any byte from the baseline that the run was given.
  bool differs = false;
  /// False if inputs that were to arrive late were there before the call returned.
  bool inputs_came_late = true;
  std::vector<WatchedMemory> watched{};
  /// Whether the implementation allocated more than could be guarded.
  bool unguarded_allocations = false;
  std::vector<Hazard> hazards{};

  // After either of these nothing else was seen.
  std::optional<DeviceFault> fault{};
  /// The bytes of workspace that it asked for, if no machine could be expected to have them.
  std::optional<std::size_t> impossible_workspace{};
};

}  // namespace conformance
