// Which earlier accesses a thread is sure to come after. Time goes on at every synchronisation.
//
// Barriers are followed exactly. Of fences and flags, only the order is: a fence, then a strong write by that
// warp or block, then a strong read by this one. Which flag it was is not asked, so no correct protocol is
// ever reported.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "ptx/memory/shadow.hpp"

namespace conformance::ptx {

/// The fences of a warp or a block, and when a strong write first followed each.
class Releases {
 public:
  void fence(std::uint32_t time) { fenced_ = time; }
  bool has_news() const { return fenced_ != 0; }
  void publish(std::uint32_t time);
  bool covers(std::uint32_t access, std::uint32_t acquired) const;
  void clear();

 private:
  std::uint32_t fenced_ = 0;
  /// When it was published, by the time of the fence.
  std::map<std::uint32_t, std::uint32_t> published_;
};

/// Shared by the blocks that one thread of the host runs.
struct Clock {
  std::uint32_t now = 1;
  /// When each stretch of time began, and the block that ran in it. Kept only to find races between blocks.
  std::vector<std::pair<std::uint32_t, std::uint64_t>> turns;
  bool keeps_turns = false;
  std::map<std::uint64_t, Releases> of_blocks;

  std::uint32_t tick();
  std::uint64_t block_at(std::uint32_t time) const;
};

class Ordering {
 public:
  Ordering(Clock& clock, std::size_t warps) : clock_(clock), warps_(warps) {}

  void begin_block(std::uint64_t block);
  void resume();

  std::uint32_t now() const { return clock_.now; }
  /// The block's own accesses before this time precede all that is to come.
  std::uint32_t last_full_barrier() const { return all_met_; }
  std::uint32_t resumed() const { return resumed_; }
  std::uint64_t block_of(Stamp stamp) const {
    return stamp.time >= resumed_ ? block_ : clock_.block_at(stamp.time);
  }

  void meet_in_warp(unsigned warp, std::uint32_t lanes, bool are_all);
  /// Of warps, one bit each.
  void meet_at_barrier(std::uint32_t arrived, std::uint32_t waiting, bool are_all);
  /// For a warp that does not wait: only what it has done so far counts.
  void arrive(unsigned warp) { warps_[warp].knows[warp] = clock_.tick(); }
  void fence(unsigned warp, bool reaches_device);
  void write_strongly(unsigned warp);
  void read_strongly(unsigned warp) { warps_[warp].acquired = acquired_ = clock_.tick(); }

  bool precedes(Stamp earlier, unsigned thread, bool is_global) const;

 private:
  struct OfWarp {
    std::uint32_t all_met = 0;
    std::array<std::array<std::uint32_t, 32>, 32> lanes_met{};
    /// By warp: the time before which its accesses precede this one's.
    std::array<std::uint32_t, 32> knows{};
    std::uint32_t acquired = 0;
    Releases releases;
  };

  Clock& clock_;
  // Time never goes back, so the meetings that an earlier block has left here order nothing.
  std::vector<OfWarp> warps_;
  std::uint64_t block_ = 0;
  std::uint32_t all_met_ = 0;
  std::uint32_t resumed_ = 0;
  std::uint32_t acquired_ = 0;
  std::uint32_t fenced_ = 0;
};

}  // namespace conformance::ptx
