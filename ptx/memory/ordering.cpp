#include "ptx/memory/ordering.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

namespace conformance::ptx {

void Releases::publish(std::uint32_t time) {
  published_.emplace_hint(published_.end(), std::exchange(fenced_, 0), time);
}

bool Releases::covers(std::uint32_t access, std::uint32_t acquired) const {
  const auto first = published_.upper_bound(access);
  return first != published_.end() && first->second < acquired;
}

void Releases::clear() {
  fenced_ = 0;
  published_.clear();
}

std::uint32_t Clock::tick() {
  if (now + 1 == Stamp::in_flight) throw std::overflow_error("a launch has synchronised 2^32 times");
  return ++now;
}

std::uint64_t Clock::block_at(std::uint32_t time) const {
  return std::prev(std::ranges::upper_bound(turns, time, {}, &decltype(turns)::value_type::first))->second;
}

void Ordering::begin_block(std::uint64_t block) {
  block_ = block;
  all_met_ = clock_.tick();
  fenced_ = acquired_ = 0;
  for (OfWarp& warp : warps_) {
    warp.releases.clear();
    warp.acquired = 0;
  }
}

void Ordering::resume() {
  resumed_ = clock_.tick();
  if (clock_.keeps_turns) clock_.turns.emplace_back(resumed_, block_);
}

void Ordering::meet_in_warp(unsigned warp, std::uint32_t lanes, bool are_all) {
  const std::uint32_t time = clock_.tick();
  OfWarp& own = warps_[warp];
  if (are_all) own.all_met = time;
  for (std::uint32_t rest = are_all ? 0 : lanes; rest != 0; rest &= rest - 1) {
    auto& met = own.lanes_met[std::countr_zero(rest)];
    for (unsigned lane = 0; lane < 32; ++lane) met[lane] = (lanes >> lane & 1U) != 0 ? time : met[lane];
  }
}

void Ordering::meet_at_barrier(std::uint32_t arrived, std::uint32_t waiting, bool are_all) {
  const std::uint32_t time = clock_.tick();
  if (are_all) {
    all_met_ = time;
    return;
  }
  std::array<std::uint32_t, 32> known{};
  for (std::uint32_t rest = arrived; rest != 0; rest &= rest - 1) {
    const int warp = std::countr_zero(rest);
    if ((waiting >> warp & 1U) != 0) warps_[warp].knows[warp] = warps_[warp].all_met = time;
    std::ranges::transform(known, warps_[warp].knows, known.begin(), std::ranges::max);
  }
  for (std::uint32_t rest = waiting; rest != 0; rest &= rest - 1)
    warps_[std::countr_zero(rest)].knows = known;
}

void Ordering::fence(unsigned warp, bool reaches_device) {
  const std::uint32_t time = clock_.tick();
  warps_[warp].releases.fence(time);
  if (reaches_device && clock_.keeps_turns) fenced_ = time;
}

void Ordering::write_strongly(unsigned warp) {
  if (Releases& own = warps_[warp].releases; own.has_news()) own.publish(clock_.now);
  if (fenced_ == 0) return;
  Releases& of_block = clock_.of_blocks[block_];
  of_block.fence(std::exchange(fenced_, 0));
  of_block.publish(clock_.now);
}

bool Ordering::precedes(Stamp earlier, unsigned thread, bool is_global) const {
  if (earlier.time == 0) return true;
  if (earlier.time == Stamp::in_flight) return false;
  // Such as a counter that the last thread to arrive resets.
  if (earlier.is_strong() && earlier.kind != Stamp::is_volatile &&
      earlier.time < warps_[thread / 32].acquired)
    return true;
  if (is_global && block_of(earlier) != block_) {
    const auto found = clock_.of_blocks.find(block_of(earlier));
    return (earlier.is_strong() && earlier.time < acquired_) ||
           (found != clock_.of_blocks.end() && found->second.covers(earlier.time, acquired_));
  }
  if (earlier.time < all_met_ || earlier.thread == thread) return true;
  const OfWarp& own = warps_[thread / 32];
  const unsigned other = earlier.thread / 32;
  const std::uint32_t met = other == thread / 32
                                ? std::max(own.all_met, own.lanes_met[thread % 32][earlier.thread % 32])
                                : own.knows[other];
  return earlier.time < met || warps_[other].releases.covers(earlier.time, own.acquired);
}

}  // namespace conformance::ptx
