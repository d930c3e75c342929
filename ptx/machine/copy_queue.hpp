// A warp's copies by cp.async. They land at once, and count as in flight until their lanes wait for them.
#pragma once

#include <optional>
#include <vector>

#include "ptx/machine/reach.hpp"

namespace conformance::ptx {

struct Mbarrier;

/// Those of one instruction.
struct Copies {
  /// With the lanes that have not yet waited. It has no area if an mbarrier has taken the copies over.
  Reach reach;
  unsigned bytes;
  /// The phase of that mbarrier.
  Completion completion;
  /// By lane: how many groups it had committed before.
  std::array<std::uint32_t, warp_size> groups;
};

class CopyQueue {
 public:
  void clear();
  void add(const Reach& reach, unsigned bytes) { pending_.push_back({reach, bytes, 0, committed_}); }
  void commit(Mask lanes);
  /// For all but each lane's latest groups, or with no number for all its copies.
  void await(const Warp& warp, Mask lanes, std::optional<std::uint32_t> groups_left);
  /// The lane's copies will have landed when the barrier's present phase ends.
  void hand_over(const Warp& warp, unsigned lane, const Mbarrier& barrier);

 private:
  std::array<std::uint32_t, warp_size> committed_{};
  std::vector<Copies> pending_;
};

}  // namespace conformance::ptx
