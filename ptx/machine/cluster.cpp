#include "ptx/machine/cluster.hpp"

#include <algorithm>
#include <utility>

namespace conformance::ptx {

Cluster::Cluster(Launch& launch, const Watchers& watchers, std::size_t seat) {
  const std::uint64_t count = launch.cluster().count();
  for (std::uint64_t rank = 0; rank < count; ++rank)
    blocks.emplace_back(*this, launch, watchers, seat * count + rank);
}

void Cluster::begin(std::uint64_t own_number) {
  const Launch& launch = blocks.front().launch;
  const Dim3 size = launch.cluster();
  number = own_number;
  index = launch.clusters().at(number);
  current_phase = ended_phase = 0;
  for (Block& block : blocks) {
    const Dim3 own = size.at(block.rank);
    block.begin(launch.grid.number_of(
        {index.x * size.x + own.x, index.y * size.y + own.y, index.z * size.z + own.z}));
  }
}

bool Cluster::wake(Path::Wait wait) {
  bool any = false;
  for (Block& block : blocks) {
    for (Warp& warp : block.warps) any |= warp.wake(wait);
  }
  return any;
}

bool Cluster::has_waiting(Path::Wait wait) const {
  return std::ranges::any_of(blocks, [&](const Block& block) {
    return std::ranges::any_of(
        block.warps, [&](const Warp& warp) { return std::ranges::count(warp.paths, wait, &Path::wait) > 0; });
  });
}

void Cluster::end_phase_if_all_have_come() {
  const auto has_come = [](const Warp& warp) { return (warp.alive & ~warp.cluster_arrived) == 0; };
  if (current_phase == 0 || !std::ranges::all_of(blocks, [&](const Block& block) {
        return std::ranges::all_of(block.warps, has_come);
      }))
    return;
  ended_phase = std::exchange(current_phase, 0);
  for (Block& block : blocks) {
    for (Mbarrier& barrier : block.mbarriers) {
      if (std::exchange(barrier.is_fenced, false))
        block.watchers.tell(Topic::order, &Watcher::publish, barrier);
    }
    for (Warp& warp : block.warps) warp.cluster_may_pass = std::exchange(warp.cluster_arrived, 0);
  }
  wake(Path::Wait::others);
}

}  // namespace conformance::ptx
