// How far an earlier access lies from the present one, and what can be recorded once that is known.
#pragma once

#include <algorithm>

#include "ptx/order/ordering.hpp"

namespace conformance::ptx {

/// Small enough to be copied into the host's registers.
struct Distances {
  Distances(const Ordering& ordering, bool is_common)
      : own_since(is_common ? ordering.resumed() : 0),
        settled_span(std::max(ordering.last_full_barrier(), own_since) - own_since) {}

  /// Whether it plainly precedes whatever the block does now.
  bool is_settled(Stamp earlier) const {
    return earlier.time == 0 ||
           (earlier.kind != Stamp::asynchronous && earlier.time - own_since < settled_span);
  }
  /// Whether it plainly precedes what that thread does now.
  bool precedes(Stamp earlier, unsigned thread) const {
    return is_settled(earlier) || (earlier.kind != Stamp::asynchronous && earlier.thread == thread &&
                                   earlier.time >= own_since && earlier.time != Stamp::in_flight);
  }
  /// 0 if it plainly precedes, then 1 for this warp, 2 for this block and 3 for any other.
  unsigned of(Stamp earlier, unsigned thread) const {
    if (precedes(earlier, thread)) return 0;
    if (earlier.kind == Stamp::asynchronous || earlier.time < own_since) return 3;
    return earlier.thread / warp_size == thread / warp_size ? 1 : 2;
  }

  [[gnu::always_inline]] void add_to_reads(ShadowCell& cell, Stamp own) const {
    const unsigned of_last = of(cell.reads[0], own.thread);
    if (of_last != 0 && of_last >= of(cell.reads[1], own.thread)) cell.reads[1] = cell.reads[0];
    cell.reads[0] = own;
  }

  /// In memory that other blocks can reach, a stamp from before this time may be another block's.
  std::uint32_t own_since;
  /// From then to the block's last full barrier.
  std::uint32_t settled_span;
};

}  // namespace conformance::ptx
