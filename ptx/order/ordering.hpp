// Which earlier accesses a thread is sure to come after. Time goes on at every synchronisation.
//
// A flag orders only what a fence of its scope had made visible before that very flag was written. The reader
// needs no fence of its own, since much sound code has none, NVIDIA's threadFenceReduction included.
#pragma once

#include <memory>

#include "ptx/machine/access.hpp"
#include "ptx/order/releases.hpp"

namespace conformance::ptx {

/// Shared by the blocks that one thread of the host runs.
struct Clock {
  std::uint32_t now = 1;
  /// Whether races between blocks are looked for. The rest is kept only then.
  bool spans_blocks = false;
  bool has_clusters = false;
  /// When each stretch of time began, and the block that ran in it.
  std::vector<std::pair<std::uint32_t, std::uint64_t>> turns{};
  Releases releases{};
  /// What each word of global memory hands on to any block.
  std::unordered_map<std::uint64_t, Releases::Node> flags{};

  std::uint32_t tick();
  std::uint64_t block_at(std::uint32_t time) const;
};

/// Of one block.
class Ordering {
 public:
  using Node = Releases::Node;
  using Times = std::array<std::uint32_t, warp_size>;
  /// What a flag or a barrier's phase would hand on within the block, and beyond it.
  struct Released {
    Node to_block = 0, to_device = 0;
  };
  /// What some lanes of a warp have come after, at some time.
  struct Knowledge {
    unsigned warp;
    Mask lanes;
    std::uint32_t time;
    /// By warp: the time before which its accesses precede these lanes.
    Times of_warps;
    Node acquired;
  };

  Ordering(Clock& clock, std::size_t warps) : clock_(clock), warps_(warps) {}

  void begin_block(std::uint64_t block);
  void resume();

  std::uint64_t block() const { return block_; }
  /// Whether other blocks can reach it.
  bool is_common(const Area& area) const { return area.window == Window::global || clock_.has_clusters; }
  std::uint32_t now() const { return clock_.now; }
  /// The block's own accesses before this time precede all that is to come.
  std::uint32_t last_full_barrier() const { return all_met_; }
  std::uint32_t begun() const { return begun_; }
  std::uint32_t resumed() const { return resumed_; }
  /// When any of its threads last made a volatile or atomic read.
  std::uint32_t last_look() const { return last_look_; }
  std::uint64_t block_of(Stamp stamp) const {
    return stamp.time >= resumed_ ? block_ : clock_.block_at(stamp.time);
  }

  /// Without `orders_memory` it orders only their reads, whose values the lanes then have.
  void meet_in_warp(unsigned warp, Mask lanes, bool are_all, bool orders_memory);
  /// Of warps, one bit each.
  void meet_at_barrier(std::uint32_t arrived, std::uint32_t waiting, bool are_all);
  /// For a warp that does not wait: only what it has done so far counts.
  void arrive(unsigned warp) { warps_[warp].knows[warp] = clock_.tick(); }
  void fence(unsigned warp, Mask lanes, bool reaches_device);
  void signal(const Access& access, const Reach& reach);

  Released joined(Released first, Released second);
  Released released_by(unsigned warp) const { return warps_[warp].released; }
  void acquire(unsigned warp, Released released);
  /// The warp has waited for a product to which all of its warpgroup had come at that time.
  void follow_warpgroup(unsigned warp, std::uint32_t time);

  /// `is_common` says whether the stamp may be another block's.
  bool precedes(Stamp earlier, bool is_read, unsigned thread, bool is_common);
  bool precedes_from(std::uint64_t block, Stamp earlier, bool is_read, unsigned thread);
  Knowledge knowledge_of(unsigned warp, Mask lanes);
  /// For a store of this block's: those lanes of its warp whose stores at that time all of them follow.
  Mask lanes_known(const Knowledge& knowledge, Stamp store);

 private:
  /// When the lanes of a warp last met.
  struct Meetings {
    std::uint32_t of_all = 0;
    /// Empty until only some have met.
    std::vector<Times> of_pairs{};

    void add(Mask lanes, bool are_all, std::uint32_t time);
    std::uint32_t of(unsigned lane, unsigned other) const {
      return std::max(of_all, of_pairs.empty() ? 0 : of_pairs[lane][other]);
    }
  };
  struct OfWarp {
    Meetings synchronised, converged;
    /// By warp: the time before which its accesses precede this one's.
    Times knows{};
    Node acquired = 0;
    Released released;
    std::unique_ptr<Releases::View> view;
  };

  Releases& releases() { return clock_.spans_blocks ? clock_.releases : own_releases_; }
  void share_releases(std::uint32_t arrived, std::uint32_t waiting);
  /// Gives what it held before.
  Released pass_through(std::uint64_t flag, Released own, bool writes, bool replaces, bool reaches_device);

  Clock& clock_;
  // Time never goes back, so the meetings that an earlier block has left here order nothing.
  std::vector<OfWarp> warps_;
  Releases own_releases_;
  std::unordered_map<std::uint64_t, Released> flags_;
  bool has_releases_ = false;
  std::uint64_t block_ = 0;
  std::uint32_t all_met_ = 0;
  std::uint32_t begun_ = 0, resumed_ = 0;
  std::uint32_t last_look_ = 0;
};

}  // namespace conformance::ptx
