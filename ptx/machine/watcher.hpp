// What execution reports, a warp at a time. Each detector overrides the events that it needs.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ptx/machine/instruction.hpp"
#include "ptx/memory/area.hpp"

namespace conformance::ptx {

struct Access;
struct AsyncWork;
struct Barrier;
struct Block;
struct Copies;
struct Mbarrier;
struct Reach;
struct Stored;

/// A watcher hears only of those that it has asked for.
enum class Topic : std::uint8_t { global_memory, shared_memory, blocks, order, undefined_values };

/// It serves the blocks of one launch that one core runs.
class Watcher {
 public:
  virtual ~Watcher() = default;

  // Global and shared memory. Each comes before the bytes move.
  /// Returns the lanes whose values are to count as undefined.
  virtual Mask read(const Access& /*access*/, const Reach& /*reach*/) { return 0; }
  virtual void write(const Access& /*access*/, const Reach& /*reach*/, const Stored& /*stored*/) {}

  // Blocks.
  virtual void begin_block(const Block& /*block*/) {}
  /// Also before its first instruction.
  virtual void resume_block(const Block& /*block*/) {}
  /// Only in a cluster of several, or after asynchronous work.
  virtual void end_block(const Block& /*block*/) {}
  /// For programmatic dependent launch: this kernel lets the next start, or waits for the one before it.
  virtual void release_successor() {}
  virtual void await_predecessor(const Block& /*block*/) {}

  // Order.
  /// The lanes have all reached a collective instruction.
  virtual void converge(const Warp& /*warp*/, Mask /*lanes*/, const Instruction& /*instruction*/) {}
  /// At a barrier, without waiting there.
  virtual void arrive(const Warp& /*warp*/) {}
  virtual void open_barrier(const Block& /*block*/, const Barrier& /*barrier*/) {}
  virtual void fence(const Warp& /*warp*/, Mask /*lanes*/, bool /*reaches_device*/) {}
  /// After a volatile or atomic access.
  virtual void signal(const Access& /*access*/, const Reach& /*reach*/) {}
  /// The thread has waited for work of its own.
  virtual void await_work(const Warp& /*warp*/, unsigned /*lane*/, std::span<const AsyncWork> /*work*/) {}
  virtual void await_copies(const Warp& /*warp*/, Mask /*lanes*/, const Copies& /*copies*/) {}
  /// Its copies by cp.async will have landed when this phase of the barrier ends.
  virtual void hand_over_copies(const Warp& /*warp*/, unsigned /*lane*/, std::span<const Copies> /*copies*/,
                                const Mbarrier& /*barrier*/) {}
  /// All the warps of a warpgroup have come to a product.
  virtual void begin_product(Completion /*completion*/) {}
  /// The lanes arrive at a phase of an mbarrier, or of the cluster's barrier. Any fence has come before.
  virtual void join_phase(const Warp& /*warp*/, Completion /*phase*/) {}
  /// The cluster has met after fence.mbarrier_init, which releases nothing else.
  virtual void publish(const Mbarrier& /*barrier*/) {}
  virtual void end_phase(Completion /*ended*/, Completion /*next*/) {}
  virtual void await_phase(const Warp& /*warp*/, Mask /*lanes*/, Completion /*phase*/) {}
  /// Between ordinary accesses and those of bulk copies and wgmma.
  virtual void fence_proxy(const Warp& /*warp*/, Mask /*lanes*/, Window /*window*/) {}
  virtual void acquire_tensor_map(const Warp& /*warp*/, std::uint64_t /*address*/) {}
  virtual void use_tensor_map(const Access& /*access*/, const Reach& /*reach*/) {}

  // Undefined values. `Warp::doubt` tells where the warp last got one.
  /// `what` is such as "an address".
  virtual void use_undefined(const Warp& /*warp*/, const Instruction& /*instruction*/, Mask /*lanes*/,
                             std::string_view /*what*/) {}
  /// Before a store in which some bytes may be undefined.
  virtual void store_undefined(const Access& /*access*/, const Reach& /*reach*/, const Stored& /*stored*/) {}
};

class Watchers {
 public:
  void add(std::unique_ptr<Watcher> watcher, const std::vector<Topic>& topics) {
    for (const Topic topic : topics) by_topic_[static_cast<std::size_t>(topic)].push_back(watcher.get());
    all_.push_back(std::move(watcher));
  }

  const std::vector<Watcher*>& of(Topic topic) const { return by_topic_[static_cast<std::size_t>(topic)]; }
  template <class Event, class... Details>
  void tell(Topic topic, Event event, const Details&... details) const {
    for (Watcher* const watcher : of(topic)) (watcher->*event)(details...);
  }
  /// One that these watchers have not heard of.
  Completion new_completion() const { return ++completions_; }

 private:
  mutable Completion completions_ = 0;
  std::vector<std::unique_ptr<Watcher>> all_;
  std::array<std::vector<Watcher*>, 5> by_topic_;
};

}  // namespace conformance::ptx
