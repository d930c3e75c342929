#include "ptx/order/proxy_fences.hpp"

#include <algorithm>

namespace conformance::ptx {

void ProxyFences::clear() {
  fences_.clear();
  forgotten_before_ = 0;
}

void ProxyFences::add(Ordering& ordering, unsigned warp, Mask lanes, Window window) {
  constexpr std::size_t most_kept = 1 << 14;
  fences_.push_back({window, ordering.knowledge_of(warp, lanes)});
  if (fences_.size() <= most_kept) return;
  forgotten_before_ = fences_.front().knowledge.time;
  fences_.pop_front();
}

bool ProxyFences::separate(Ordering& ordering, Stamp store, Window window, unsigned thread) {
  if (store.time < forgotten_before_) return true;
  Memo& memo = memos_[store.time % memos_.size()];
  if (memo.time != store.time || memo.window != window || memo.reader != thread)
    memo = {store.time, window, thread};
  Mask& storers = memo.storers[store.thread / warp_size];
  const Mask storer = 1U << store.thread % warp_size;
  if ((storers & storer) != 0) return true;
  const auto time_of = [](const Fence& fence) { return fence.knowledge.time; };
  for (auto fence = std::ranges::upper_bound(fences_, std::uint32_t{store.time}, {}, time_of);
       fence != fences_.end(); ++fence) {
    const Ordering::Knowledge& known = fence->knowledge;
    if (fence->window != window) continue;
    const Mask covered = ordering.lanes_known(known, store);
    // Unless all that have run the fence follow the store, only the storer's own counts.
    const Mask of_storer = known.warp == store.thread / warp_size ? known.lanes & storer : 0;
    for (Mask rest = covered != 0 ? known.lanes : of_storer; rest != 0; rest &= rest - 1) {
      const Stamp stamp{.time = known.time, .thread = known.warp * warp_size + first_of(rest)};
      if (!ordering.precedes_from(ordering.block(), stamp, false, thread)) continue;
      storers |= covered | storer;
      return true;
    }
  }
  return false;
}

}  // namespace conformance::ptx
