#include "ptx/detectors/proxy_fences.hpp"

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
  if (has(storers, store.thread % warp_size)) return true;
  const auto time_of = [](const Fence& fence) { return fence.knowledge.time; };
  for (auto fence = std::ranges::upper_bound(fences_, std::uint32_t{store.time}, {}, time_of);
       fence != fences_.end(); ++fence) {
    const Ordering::Knowledge& known = fence->knowledge;
    const Mask covered = fence->window == window ? ordering.lanes_known(known, store) : 0;
    if (!has(covered, store.thread % warp_size)) continue;
    // If the storer has run the fence itself, it is that thread which must come before.
    const bool is_own = known.warp == store.thread / warp_size && has(known.lanes, store.thread % warp_size);
    for (Mask rest = is_own ? 1U << store.thread % warp_size : known.lanes; rest != 0; rest &= rest - 1) {
      const Stamp stamp{.time = known.time, .thread = known.warp * warp_size + first_of(rest)};
      if (!ordering.precedes_from(ordering.block(), stamp, false, thread)) continue;
      storers |= is_own ? rest : covered;
      return true;
    }
  }
  return false;
}

}  // namespace conformance::ptx
