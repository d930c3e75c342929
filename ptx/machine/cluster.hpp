// Blocks that run at the same time, and can reach each other's shared memory. Most have only one.
#pragma once

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

struct Cluster {
  /// `seat` is among the clusters that its core holds at once.
  Cluster(Launch& launch, const Watchers& watchers, std::size_t seat);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  /// Makes it the cluster with this number, at its start.
  void begin(std::uint64_t own_number);
  /// Lets all lanes go on that wait for this. Returns whether there are any.
  bool wake(Path::Wait wait);
  bool has_waiting(Path::Wait wait) const;
  /// After an arrival at its barrier, or an exit.
  void end_phase_if_all_have_come();

  /// By rank.
  std::deque<Block> blocks;
  std::uint64_t number = 0;
  Dim3 index;
  /// Of its barrier. The current one is zero until a thread arrives.
  Completion current_phase = 0, ended_phase = 0;
};

}  // namespace conformance::ptx
