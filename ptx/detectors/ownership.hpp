// In most launches, each byte of global memory that is written is reached by one thread alone, or only by
// atomics. Nothing there can then race, and without atomics the blocks give the same results on any number of
// cores. This tests that far more cheaply than races are looked for, and can take back what a launch has
// written.
#pragma once

#include <mutex>
#include <set>

#include "ptx/detectors/footprint.hpp"
#include "ptx/detectors/owners.hpp"
#include "ptx/detectors/stream_races.hpp"

namespace conformance::ptx {

/// For one attempt at a launch.
class Ownership {
 public:
  /// Ends the attempt: threads share what they write, or another detector has found something.
  struct NeedsFullSearch : std::exception {};
  /// Ends it too. Reads get no owners until their area is known to be written, and this one has had some.
  struct WasReadFirst : std::exception {
    explicit WasReadFirst(const Area& own) : area(&own) {}
    const Area* area;
  };
  /// What earlier attempts have shown.
  struct Written {
    std::set<const Area*> areas;
    bool may_be_any = false;
  };

  explicit Ownership(const Written& written) : written_(written) {}

  static bool can_follow(const Launch& launch);
  /// Once for each core.
  void watch(const Launch& launch, Watchers& watchers);

  // Once no core runs.
  void undo();
  /// Does nothing, and returns false, if the launch may race with other work.
  bool enter_in(StreamRaces& races, const Kernel& kernel);

 private:
  class OfCore;
  /// The accesses of one kind and size by one line of source. With no lines, each statement counts as one.
  struct Source {
    Area* area;
    Place place;
    const Statement* statement;
    Use use;
    unsigned bytes;
    Stamp::Kind kind;
    bool observes, reaches_host;
    auto operator<=>(const Source&) const = default;
  };
  struct Trail {
    /// The first of them.
    const Instruction* instruction;
    Footprint footprint;
    Owners* owners;
  };
  using Trails = std::map<Source, Trail>;

  /// Null while the area is only read.
  Owners* owners_of(Area& area, Use use);

  const Written& written_;
  std::mutex mutex_;
  std::map<const Area*, std::optional<Owners>> areas_;
  std::deque<Trails> of_cores_;
  std::atomic<bool> releases_successor_ = false;
};

}  // namespace conformance::ptx
