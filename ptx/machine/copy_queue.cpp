#include "ptx/machine/copy_queue.hpp"

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

void CopyQueue::clear() {
  committed_ = {};
  pending_.clear();
}

void CopyQueue::commit(Mask lanes) {
  for (std::size_t i = 0; i < eights; ++i)
    store_at(&committed_[8 * i], load_from(&committed_[8 * i]) + (chosen_of(lanes, i) & 1));
}

void CopyQueue::await(const Warp& warp, Mask lanes, std::optional<std::uint32_t> groups_left) {
  for (Copies& copies : pending_) {
    const auto is_due = [&](std::size_t i) {
      return load_from(&committed_[8 * i]) - load_from(&copies.groups[8 * i]) > *groups_left;
    };
    const Mask due = copies.reach.lanes & lanes & (groups_left ? lanes_where(is_due) : all_lanes);
    if (due == 0) continue;
    warp.block.watchers.tell(Topic::order, &Watcher::await_copies, warp, due, copies);
    copies.reach.lanes &= ~due;
  }
  std::erase_if(pending_, [](const Copies& copies) { return copies.reach.lanes == 0; });
}

void CopyQueue::hand_over(const Warp& warp, unsigned lane, const Mbarrier& barrier) {
  warp.block.watchers.tell(Topic::order, &Watcher::hand_over_copies, warp, lane,
                           std::span<const Copies>(pending_), barrier);
  // A wait for its last group is now also one for that phase.
  std::optional<Copies> of_phase;
  for (Copies& copies : pending_) {
    if (!has(copies.reach.lanes, lane)) continue;
    of_phase = {{nullptr, 1U << lane, Pattern::scattered, {}}, 0, barrier.current, copies.groups};
    copies.reach.lanes &= ~(1U << lane);
  }
  std::erase_if(pending_, [](const Copies& copies) { return copies.reach.lanes == 0; });
  if (of_phase) pending_.push_back(*of_phase);
}

}  // namespace conformance::ptx
