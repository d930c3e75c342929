#include "ptx/detectors/stream_races.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "device/host/host_pages.hpp"

namespace conformance::ptx {

class StreamRaces::OfLaunch final : public Watcher {
 public:
  OfLaunch(StreamRaces& races, const Kernel& kernel) : races_(races), memos_(kernel.code.size()) {}

  Mask read(const Access& access, const Reach& reach) override {
    visit(access, reach);
    return 0;
  }
  void write(const Access& access, const Reach& reach, const Stored& /*stored*/) override {
    visit(access, reach);
  }

  void begin_block(const Block& block) override {
    has_waited_.resize(std::max(has_waited_.size(), block.seat + 1));
    has_waited_[block.seat] = false;
  }
  void await_predecessor(const Block& block) override { has_waited_[block.seat] = true; }
  void release_successor() override { races_.works_.back().releases_successor = true; }

 private:
  void visit(const Access& access, const Reach& reach) {
    const Instruction& instruction = access.instruction;
    Memo& memo = memos_[instruction.number];
    if (memo.touch == 0) memo.touch = races_.add(instruction, access.use);
    const bool is_early = races_.is_overlapping() && !has_waited_[access.warp.block.seat];
    reach.for_each_stretch(access.bytes, [&](std::uint64_t offset, std::uint64_t bytes) {
      races_.reach(*reach.area, offset, bytes, memo, is_early);
    });
  }

  StreamRaces& races_;
  /// By instruction.
  std::vector<Memo> memos_;
  /// By seat.
  std::vector<bool> has_waited_;
};

void StreamRaces::begin_work(const Moment& moment, const char* what, const HostStack* origin) {
  now_ = moment;
  works_.push_back({moment.position, what, origin});
  lists_ = {};
}

void StreamRaces::watch_launch(const Launch& launch, Watchers& watchers) {
  works_.back().kernel = &launch.kernel;
  watchers.add(std::make_unique<OfLaunch>(*this, launch.kernel), {Topic::global_memory, Topic::blocks});
}

std::uint32_t StreamRaces::add(Touch touch) {
  touch.work = static_cast<std::uint32_t>(works_.size() - 1);
  touches_.push_back(touch);
  return static_cast<std::uint32_t>(touches_.size() - 1);
}

std::uint32_t StreamRaces::add(const Instruction& instruction, Use use) {
  const Strength& strength = instruction.strength;
  const bool is_strong = strength.kind != Stamp::plain;
  return add({.statement = instruction.statement,
              .writes = use != Use::read,
              .is_strong = is_strong,
              .observes = use != Use::write && strength.observes,
              .admits_host = is_strong && (strength.reaches_host || works_.back().kernel->has_system_fence)});
}

bool StreamRaces::is_ordered(const Area& area, std::uint64_t offset, std::uint64_t bytes, bool writes) const {
  HistoryCell known;
  for (const std::uint64_t end = offset + bytes; offset < end;) {
    const std::uint64_t own = std::min(end - offset, History::page_bytes - offset % History::page_bytes);
    for (const HistoryCell cell : area.history.peek(offset, own)) {
      if (std::exchange(known, cell) == cell) continue;
      for (const std::uint32_t list : {cell.writes, writes ? cell.reads : 0}) {
        for (std::uint32_t at = list; at != 0; at = touches_[at].next) {
          if (!precedes(touches_[at], now_.after) || works_[touches_[at].work].position == now_.overlapped)
            return false;
        }
      }
    }
    offset += own;
  }
  return true;
}

bool StreamRaces::is_ordered(const Area& area, const Trail& trail) const {
  return std::ranges::all_of(trail.stretches, [&](const auto& stretch) {
    return is_ordered(area, stretch.first, stretch.second, trail.use != Use::read);
  });
}

void StreamRaces::repeat_launch(const Kernel& kernel, bool releases_successor) {
  works_.back().kernel = &kernel;
  works_.back().releases_successor = releases_successor;
}

void StreamRaces::repeat(Area& area, const Trail& trail) {
  Memo memo{add(*trail.instruction, trail.use)};
  for (const auto& [offset, bytes] : trail.stretches) reach(area, offset, bytes, memo, false);
}

void StreamRaces::reach(Area& area, std::uint64_t offset, std::uint64_t bytes, bool writes) {
  if (!area.finds_races) return;
  if (touches_.back().work + 1 != works_.size() || touches_.back().writes != writes ||
      touches_.back().next != 0 || touches_.size() == 1)
    add({.writes = writes});
  Memo memo{static_cast<std::uint32_t>(touches_.size() - 1)};
  reach(area, offset, bytes, memo, false);
}

void StreamRaces::reach(Area& area, std::uint64_t offset, std::uint64_t bytes, Memo& memo, bool is_early) {
  area.history.for_each(offset, bytes, area.bytes, [&](HistoryCell& cell, std::uint64_t at) {
    if (!memo.is_valid || cell != memo.before || memo.is_early != is_early) [[unlikely]] {
      const Touch own = touches_[memo.touch];
      memo.is_early = is_early;
      memo.is_valid = compare(area, at, cell, memo);
      memo.before = cell;
      memo.after = !own.writes     ? HistoryCell{cell.writes, with(memo.touch, cell.reads)}
                   : own.is_strong ? HistoryCell{with(memo.touch, cell.writes), cell.reads}
                                   : HistoryCell{memo.touch, 0};
    }
    cell = memo.after;
  });
  if (!area.is_shared_with_host) return;
  const bool writes = touches_[memo.touch].writes;
  const Busy own{area.address + offset, area.address + offset + bytes, writes};
  auto& [last, busy] =
      busy_.try_emplace({&area, now_.position.track, writes}, now_.position, own).first->second;
  last = now_.position;
  busy = {std::min(busy.start, own.start), std::max(busy.end, own.end), writes};
}

void StreamRaces::reach_pageable(const void* start, std::uint64_t bytes, bool writes) {
  const Area fresh{.name = fmt::format("{} bytes of pageable memory", bytes),
                   .address = reinterpret_cast<std::uint64_t>(start),
                   .bytes = bytes,
                   .finds_races = true,
                   .is_shared_with_host = true};
  reach(pageable_.try_emplace({start, bytes}, fresh).first->second, 0, bytes, writes);
}

bool StreamRaces::precedes(const Touch& touch, const VectorClock& clock) const {
  return clock.has(works_[touch.work].position) || signalled_.has(works_[touch.work].position);
}

std::uint32_t StreamRaces::with(std::uint32_t touch, std::uint32_t list) {
  // One touch stands for all of its work, unless it is atomic and the next is not.
  if (list != 0 && touches_[list].work == touches_[touch].work &&
      (touches_[touch].is_strong || !touches_[list].is_strong))
    return list;
  const auto [found, is_new] = lists_.try_emplace(std::uint64_t{touch} << 32 | list);
  if (!is_new) return found->second;
  std::uint32_t kept = 0;
  const auto keep = [&](std::uint32_t own) {
    Touch copy = touches_[own];
    copy.next = kept;
    if (copy.next != touches_[own].next) touches_.push_back(copy);
    kept = copy.next != touches_[own].next ? static_cast<std::uint32_t>(touches_.size() - 1) : own;
  };
  for (std::uint32_t own = list; own != 0; own = touches_[own].next) {
    if (!precedes(touches_[own], now_.after)) keep(own);
  }
  keep(touch);
  return found->second = kept;
}

const void* StreamRaces::identity_of(const Touch& touch) const {
  if (touch.statement != nullptr) return touch.statement;
  const Work& work = works_[touch.work];
  return work.origin != nullptr ? static_cast<const void*>(work.origin) : work.what;
}

std::string StreamRaces::describe(const Touch& touch, std::vector<std::string>& lines) const {
  const Work& work = works_[touch.work];
  const HostStack::Description origin =
      work.origin != nullptr ? work.origin->describe() : HostStack::Description{};
  if (work.kernel == nullptr) {
    lines.push_back(work.origin != nullptr ? origin.line : work.what);
    return work.origin != nullptr ? fmt::format("{} by {}", work.what, origin.text) : work.what;
  }
  lines.push_back(work.kernel->module->line_of(*touch.statement));
  return fmt::format("{} at {}{}", work.kernel->name, work.kernel->module->describe(*touch.statement),
                     work.origin != nullptr ? fmt::format(", launched by {},", origin.text) : "");
}

bool StreamRaces::compare(const Area& area, std::uint64_t offset, HistoryCell cell, const Memo& memo) {
  const Touch& own = touches_[memo.touch];
  bool is_clean = true;
  for (const std::uint32_t list : {cell.writes, own.writes ? cell.reads : 0}) {
    for (std::uint32_t at = list; at != 0; at = touches_[at].next) {
      const Touch& other = touches_[at];
      const Work& work = works_[other.work];
      // Unless a kernel lets the next start, that starts only once all its blocks have ended. Even then its
      // stores may not be visible.
      const bool is_overlapped = memo.is_early && work.position == now_.overlapped &&
                                 work.kernel != nullptr && (other.writes || work.releases_successor);
      if (precedes(other, now_.after) && !is_overlapped) continue;
      if (own.is_strong && other.is_strong) {
        if (own.observes && other.writes && work.kernel->has_device_fence) signalled_.add(work.position);
        continue;
      }
      is_clean = false;
      findings_.add(Finding::Kind::race, identity_of(own), identity_of(other), [&] {
        std::vector<std::string> lines;
        const std::string later = describe(own, lines);
        const std::string earlier = describe(other, lines);
        return Finding(
            Finding::Kind::race,
            fmt::format("a race at {}: {} {} it, and {} {} it, {}",
                        ptx::describe(area, area.address + offset), later, own.writes ? "writes" : "reads",
                        earlier, other.writes ? "writes" : "reads",
                        is_overlapped ? "and the first has started early and not yet waited for the second"
                                      : "with no stream, event or wait to order the two"),
            {}, lines);
      });
    }
  }
  return is_clean;
}

std::vector<StreamRaces::Busy> StreamRaces::busy_for(const VectorClock& host) {
  std::vector<Busy> all;
  std::erase_if(busy_, [&](const auto& entry) {
    return host.has(entry.second.first) || signalled_.has(entry.second.first);
  });
  std::erase_if(pageable_, [&](const auto& entry) {
    const auto next = busy_.lower_bound({&entry.second, 0, false});
    return next == busy_.end() || std::get<const Area*>(next->first) != &entry.second;
  });
  all.reserve(busy_.size());
  for (const auto& [key, entry] : busy_) all.push_back(entry.second);
  return all;
}

void StreamRaces::forget(const Area& area) {
  std::erase_if(busy_, [&](const auto& entry) { return std::get<const Area*>(entry.first) == &area; });
}

bool StreamRaces::judge(const Area* area, const HostAccess& access, const VectorClock& host) {
  if (area != nullptr) return judge_in(*area, access, host);
  bool is_busy = false;
  for (const auto& [key, own] : pageable_) is_busy |= judge_in(own, access, host);
  return is_busy;
}

bool StreamRaces::judge_in(const Area& area, const HostAccess& access, const VectorClock& host) {
  const auto for_each_unordered = [&](std::uint64_t address, std::uint64_t bytes, const auto& visit) {
    const std::uint64_t end =
        std::clamp(address + bytes, area.address, area.address + area.bytes) - area.address;
    for (std::uint64_t offset = std::max(address, area.address) - area.address; offset < end;) {
      const std::uint64_t own = std::min(end - offset, History::page_bytes - offset % History::page_bytes);
      for (const HistoryCell cell : area.history.peek(offset, own)) {
        for (const std::uint32_t list : {cell.writes, cell.reads}) {
          for (std::uint32_t at = list; at != 0; at = touches_[at].next) {
            if (!precedes(touches_[at], host) && visit(touches_[at], offset)) return true;
          }
        }
      }
      offset += own;
    }
    return false;
  };
  const bool has_raced =
      for_each_unordered(access.address, access.bytes, [&](const Touch& other, std::uint64_t offset) {
        const Work& work = works_[other.work];
        if (other.admits_host && other.writes && work.kernel->has_system_fence) signalled_.add(work.position);
        if (other.admits_host || (!other.writes && !access.writes)) return false;
        const HostStack* const stack = HostStack::here();
        findings_.add(Finding::Kind::race, stack, identity_of(other), [&] {
          const HostStack::Description own = stack->describe();
          std::vector lines{own.line};
          const std::string earlier = describe(other, lines);
          return Finding(
              Finding::Kind::race,
              fmt::format(
                  "a race at {}: {} {} it on the host, and has not waited for {} which {} it",
                  ptx::describe(area, area.address + offset), own.text, access.writes ? "writes" : "reads",
                  earlier.ends_with(',') ? earlier : earlier + ",", other.writes ? "writes" : "reads"),
              {}, lines);
        });
        return true;
      });
  return !has_raced &&
         for_each_unordered(access.address - access.address % host_page_bytes(), host_page_bytes(),
                            [](const Touch& other, std::uint64_t) { return !other.admits_host; });
}

}  // namespace conformance::ptx
