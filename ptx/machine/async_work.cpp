#include "ptx/machine/async_work.hpp"

#include <algorithm>

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

void commit_group(Warp& warp, Mask lanes, Engine engine) {
  warp.threads_are_used = true;
  for_each_lane(lanes, [&](unsigned lane) { ++warp.threads[lane].queue(engine).committed; });
}

void await_groups(Warp& warp, Mask lanes, Engine engine, std::optional<std::uint32_t> groups_left) {
  for_each_lane(lanes, [&](unsigned lane) {
    WorkQueue& queue = warp.threads[lane].queue(engine);
    queue.awaited =
        std::max(queue.awaited, queue.committed - std::min(groups_left.value_or(0), queue.committed));
    const auto end = std::ranges::find_if(
        queue.work, [&](const AsyncWork& own) { return groups_left && own.group >= queue.awaited; });
    if (end == queue.work.begin()) return;
    warp.block.watchers.tell(Topic::order, &Watcher::await_work, warp, lane,
                             std::span<const AsyncWork>(queue.work.begin(), end));
    queue.work.erase(queue.work.begin(), end);
  });
}

Completion open_group(Warp& warp, unsigned lane, Engine engine) {
  warp.threads_are_used = true;
  WorkQueue& queue = warp.threads[lane].queue(engine);
  if (queue.work.empty() || queue.work.back().group != queue.committed)
    queue.work.push_back({engine, queue.committed, warp.block.watchers.new_completion()});
  return queue.work.back().completion;
}

}  // namespace conformance::ptx
