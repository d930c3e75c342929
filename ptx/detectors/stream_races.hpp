// Finds two pieces of work that reach one place, of which one changes it, and that no stream, event or wait
// orders. The host counts as one more stream.
#pragma once

#include <map>
#include <unordered_map>

#include "ptx/host/host_stack.hpp"
#include "ptx/host/page_traps.hpp"
#include "ptx/machine/access.hpp"
#include "ptx/memory/moment.hpp"

namespace conformance::ptx {

class StreamRaces {
 public:
  explicit StreamRaces(Findings& findings) : findings_(findings) {}

  /// `what` is such as "a copy". `origin` may be null.
  void begin_work(const Moment& moment, const char* what, const HostStack* origin);
  /// For a copy, a fill or a free.
  void reach(Area& area, std::uint64_t offset, std::uint64_t bytes, bool writes);
  /// For a graph's copy, which does not finish with pageable memory before the call returns.
  void reach_pageable(const void* start, std::uint64_t bytes, bool writes);
  void watch_launch(const Launch& launch, Watchers& watchers);

  /// Whether the work that has begun is a kernel that starts early.
  bool is_overlapping() const { return now_.overlapped.number != 0; }

  // For a launch that is not watched, since what it does is known.
  /// Accesses of one kind by one instruction.
  struct Trail {
    const Instruction* instruction;
    Use use;
    /// The offset and the bytes of each.
    std::vector<std::pair<std::uint64_t, std::uint64_t>> stretches{};
  };
  /// Whether they would meet only work that they follow.
  bool is_ordered(const Area& area, const Trail& trail) const;
  void repeat_launch(const Kernel& kernel, bool releases_successor);
  void repeat(Area& area, const Trail& trail);

  /// Memory of the host's in which work may be under way.
  struct Busy {
    std::uint64_t start, end;
    bool is_written;
  };
  std::vector<Busy> busy_for(const VectorClock& host);
  /// Returns whether other work than that which it has reported is under way in that page. `area` is null for
  /// pageable memory.
  bool judge(const Area* area, const HostAccess& access, const VectorClock& host);
  /// The host may get its addresses again.
  void forget(const Area& area);

 private:
  class OfLaunch;

  struct Work {
    Position position;
    const char* what;
    const HostStack* origin;
    const Kernel* kernel = nullptr;
    bool releases_successor = false;
  };
  /// One statement's access in one piece of work. A `HistoryCell` has the numbers of two lists of them.
  struct Touch {
    std::uint32_t work = 0, next = 0;
    const Statement* statement = nullptr;
    bool writes = false, is_strong = false, observes = false;
    /// Whether the host may reach that place meanwhile, as it does a flag that it polls.
    bool admits_host = false;
  };
  /// Most cells that one statement reaches are alike.
  struct Memo {
    std::uint32_t touch = 0;
    bool is_valid = false, is_early = false;
    HistoryCell before{}, after{};
  };

  std::uint32_t add(Touch touch);
  std::uint32_t add(const Instruction& instruction, Use use);
  bool is_ordered(const Area& area, std::uint64_t offset, std::uint64_t bytes, bool writes) const;
  bool judge_in(const Area& area, const HostAccess& access, const VectorClock& host);
  void reach(Area& area, std::uint64_t offset, std::uint64_t bytes, Memo& memo, bool is_early);
  /// Returns whether there is no race.
  bool compare(const Area& area, std::uint64_t offset, HistoryCell cell, const Memo& memo);
  bool precedes(const Touch& touch, const VectorClock& clock) const;
  /// The touch, and those of the list that do not precede it.
  std::uint32_t with(std::uint32_t touch, std::uint32_t list);
  std::string describe(const Touch& touch, std::vector<std::string>& lines) const;
  const void* identity_of(const Touch& touch) const;

  Findings& findings_;
  Moment now_;
  /// Work whose signal has been seen, such as a flag that the host polls. All that is to come follows it.
  VectorClock signalled_;
  std::vector<Work> works_;
  std::vector<Touch> touches_{Touch{}};
  std::unordered_map<std::uint64_t, std::uint32_t> lists_;
  /// By start and size, while work is under way there.
  std::map<std::pair<const void*, std::uint64_t>, Area> pageable_;
  /// By area, track and whether it writes: the last work, and all that such work has reached.
  std::map<std::tuple<const Area*, std::uint32_t, bool>, std::pair<Position, Busy>> busy_;
};

}  // namespace conformance::ptx
