#include "ptx/order/ordering.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {

std::uint32_t Clock::tick() {
  if (now + 1 == Stamp::in_flight) throw std::overflow_error("a launch has synchronised 2^32 times");
  return ++now;
}

std::uint64_t Clock::block_at(std::uint32_t time) const {
  return std::prev(std::ranges::upper_bound(turns, time, {}, &decltype(turns)::value_type::first))->second;
}

void Ordering::begin_block(std::uint64_t block) {
  block_ = block;
  begun_ = all_met_ = clock_.tick();
  last_look_ = 0;
  if (!std::exchange(has_releases_, false)) return;
  own_releases_.clear();
  flags_ = {};
  for (OfWarp& warp : warps_) {
    warp.acquired = 0;
    warp.released = {};
    warp.view = nullptr;
  }
}

void Ordering::resume() {
  resumed_ = clock_.tick();
  if (clock_.spans_blocks) clock_.turns.emplace_back(resumed_, block_);
}

void Ordering::Meetings::add(Mask lanes, bool are_all, std::uint32_t time) {
  if (are_all) {
    of_all = time;
    return;
  }
  of_pairs.resize(warp_size);
  for_each_lane(lanes, [&](unsigned own) {
    for (unsigned lane = 0; lane < warp_size; ++lane)
      of_pairs[own][lane] = has(lanes, lane) ? time : of_pairs[own][lane];
  });
}

void Ordering::meet_in_warp(unsigned warp, Mask lanes, bool are_all, bool orders_memory) {
  (orders_memory ? warps_[warp].synchronised : warps_[warp].converged).add(lanes, are_all, clock_.tick());
}

void Ordering::meet_at_barrier(std::uint32_t arrived, std::uint32_t waiting, bool are_all) {
  const std::uint32_t time = clock_.tick();
  if (has_releases_) share_releases(arrived, waiting);
  if (are_all) {
    all_met_ = time;
    return;
  }
  Times known{};
  for_each_lane(arrived, [&](unsigned warp) {
    if (has(waiting, warp)) warps_[warp].knows[warp] = warps_[warp].synchronised.of_all = time;
    std::ranges::transform(known, warps_[warp].knows, known.begin(), std::ranges::max);
  });
  for_each_lane(waiting, [&](unsigned warp) { warps_[warp].knows = known; });
}

Ordering::Released Ordering::joined(Released first, Released second) {
  return {releases().join(first.to_block, second.to_block),
          releases().join(first.to_device, second.to_device)};
}

void Ordering::share_releases(std::uint32_t arrived, std::uint32_t waiting) {
  Node acquired = 0;
  Released released;
  for_each_lane(arrived, [&](unsigned warp) {
    acquired = releases().join(acquired, warps_[warp].acquired);
    released = joined(released, warps_[warp].released);
  });
  for_each_lane(waiting, [&](unsigned warp) {
    warps_[warp].acquired = acquired;
    warps_[warp].released = released;
  });
}

void Ordering::fence(unsigned warp, Mask lanes, bool reaches_device) {
  const std::uint32_t time = clock_.tick();
  OfWarp& own = warps_[warp];
  boost::container::small_vector<Span, 4> spans{Span{all_met_}};
  const auto add = [&](std::uint32_t before, unsigned of_warp, Mask of_lanes, bool has_only_reads) {
    if (before > all_met_)
      spans.push_back({before, static_cast<std::uint8_t>(of_warp), of_lanes, has_only_reads});
  };
  add(time, warp, lanes, false);
  for (unsigned other = 0; other < warps_.size(); ++other) add(own.knows[other], other, all_lanes, false);
  for (const Meetings* meetings : {&own.synchronised, &own.converged}) {
    if (lanes != all_lanes) add(meetings->of_all, warp, all_lanes, meetings == &own.converged);
    for_each_lane(meetings->of_pairs.empty() ? 0 : ~lanes, [&](unsigned other) {
      std::uint32_t met = 0;
      for_each_lane(lanes, [&](unsigned lane) { met = std::max(met, meetings->of_pairs[lane][other]); });
      if (met > meetings->of_all) add(met, warp, 1U << other, meetings == &own.converged);
    });
  }
  own.released.to_block =
      releases().add_fence(own.released.to_block, block_, {spans.data(), spans.size()}, time);
  if (reaches_device && clock_.spans_blocks) own.released.to_device = own.released.to_block;
  has_releases_ = true;
}

Ordering::Released Ordering::pass_through(std::uint64_t flag, Released own, bool writes, bool replaces,
                                          bool reaches_device) {
  Released held;
  const auto of_block = flags_.find(flag);
  if (of_block != flags_.end()) held = of_block->second;
  const auto of_device = reaches_device ? clock_.flags.find(flag) : clock_.flags.end();
  const Node from_afar = of_device != clock_.flags.end() ? of_device->second : 0;
  if (writes && reaches_device && (own.to_device != 0 || from_afar != 0))
    clock_.flags[flag] = releases().join(replaces ? 0 : from_afar, own.to_device);
  // What every block can have needs no second entry.
  if (writes && (of_block != flags_.end() || own.to_block != (reaches_device ? own.to_device : 0)))
    flags_[flag] = joined(replaces ? Released{} : held, own);
  return joined(held, {from_afar, from_afar});
}

void Ordering::signal(const Access& access, const Reach& reach) {
  const Strength strength = access.instruction.strength;
  const bool looks = access.use != Use::write && strength.observes;
  if (looks && !strength.fetches_data) last_look_ = clock_.tick();
  if ((!has_releases_ && clock_.flags.empty()) || reach.area->window > Window::shared) return;
  has_releases_ = true;
  OfWarp& own = warps_[access.warp.index];
  const bool is_global = reach.area->window == Window::global;
  const bool writes = access.use != Use::read;
  Released seen;
  if (is_global && !clock_.spans_blocks) {
    // Only shared memory is searched then, so one flag for all of global memory is precise enough, and quick.
    seen = pass_through(0, own.released, writes, false, false);
  } else {
    const std::uint64_t owner = is_global ? 0 : access.warp.block.cluster.blocks[reach.area->rank].number;
    const std::uint64_t start =
        start_of(reach.area->window) + (owner % (1 << 24) << 32) + reach.area->address;
    for_each_lane(reach.lanes, [&](unsigned lane) {
      for (unsigned at = 0; at < access.bytes; at += 4) {
        const Released held = pass_through((start + reach.offsets[lane] + at) / 4, own.released, writes,
                                           access.use == Use::write && access.bytes >= 4,
                                           is_common(*reach.area) && strength.reaches_device);
        if (looks) seen = joined(seen, held);
      }
    });
  }
  if (looks) acquire(access.warp.index, seen);
}

void Ordering::acquire(unsigned warp, Released released) {
  OfWarp& own = warps_[warp];
  own.acquired = releases().join(own.acquired, released.to_block);
  own.released = joined(own.released, released);
  has_releases_ = true;
}

void Ordering::follow_warpgroup(unsigned warp, std::uint32_t time) {
  const unsigned first = warp - warp % Warpgroup::warps;
  for (unsigned other = first; other < first + Warpgroup::warps; ++other)
    warps_[warp].knows[other] = std::max(warps_[warp].knows[other], time);
}

Ordering::Knowledge Ordering::knowledge_of(unsigned warp, Mask lanes) {
  const OfWarp& own = warps_[warp];
  Knowledge known{warp, lanes, clock_.tick(), own.knows, own.acquired};
  known.of_warps[warp] = std::max(known.of_warps[warp], own.synchronised.of_all);
  for (std::uint32_t& time : known.of_warps) time = std::max(time, all_met_);
  return known;
}

Mask Ordering::lanes_known(const Knowledge& knowledge, Stamp store) {
  const unsigned warp = store.thread / warp_size;
  const Mask own = 1U << store.thread % warp_size;
  if (store.time < knowledge.of_warps[warp]) return all_lanes;
  return knowledge.acquired != 0 &&
                 Releases::View().covers(releases(), knowledge.acquired, block_, store, false)
             ? own
             : 0;
}

bool Ordering::precedes(Stamp earlier, bool is_read, unsigned thread, bool is_common) {
  if (earlier.time == 0) return true;
  return earlier.time != Stamp::in_flight &&
         precedes_from(is_common ? block_of(earlier) : block_, earlier, is_read, thread);
}

bool Ordering::precedes_from(std::uint64_t block, Stamp earlier, bool is_read, unsigned thread) {
  OfWarp& own = warps_[thread / warp_size];
  if (block == block_) {
    if (earlier.time < all_met_ || earlier.thread == thread) return true;
    const unsigned lane = thread % warp_size;
    const unsigned other = earlier.thread % warp_size;
    const std::uint32_t met =
        earlier.thread / warp_size != thread / warp_size
            ? own.knows[earlier.thread / warp_size]
            : std::max(own.synchronised.of(lane, other), is_read ? own.converged.of(lane, other) : 0);
    if (earlier.time < met) return true;
  }
  if (own.acquired == 0) return false;
  if (!own.view) own.view = std::make_unique<Releases::View>();
  return own.view->covers(releases(), own.acquired, block, earlier, is_read);
}

}  // namespace conformance::ptx
