// The bytes that an access moves, shown to the watchers on their way.
#pragma once

#include <cstring>

#include "ptx/machine/access.hpp"

namespace conformance::ptx {

/// The bytes of all lanes, end to end.
struct Stored {
  static constexpr unsigned most_bytes = 16;
  using Bytes = std::array<std::byte, std::size_t{most_bytes} * warp_size>;

  alignas(64) Bytes values;
  /// From the values in the twin registers. They are set only with `has_differences`.
  alignas(64) Bytes differences;
  bool has_differences = false;
  /// By cp.async, until its thread has waited.
  bool is_in_flight = false;
};

/// What is undefined among the values that are read.
struct Undefined {
  /// Whether the area's differences are other than zero there.
  bool is_unwritten = false;
  /// The lanes that a watcher has doubted.
  Mask doubted = 0;
};

/// Call it before the values reach any register.
Undefined begin_read(const Access& access, const Reach& reach);
void write(const Access& access, const Reach& reach, const Stored& stored);
/// Call it after each access.
inline void end_access(const Access& access, const Reach& reach) {
  if (access.instruction.strength.kind != Stamp::plain)
    access.warp.block.watchers.tell(Topic::order, &Watcher::signal, access, reach);
}

}  // namespace conformance::ptx
