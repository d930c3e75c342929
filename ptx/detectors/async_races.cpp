#include "ptx/detectors/async_races.hpp"

#include <fmt/core.h>

#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {
namespace {

bool is_product(const Instruction& instruction) { return instruction.statement->opcode.starts_with("wgmma"); }
const char* name_of(const Instruction& instruction) { return is_product(instruction) ? "wgmma" : "copy"; }

/// A wait with a stale parity returns at once, and the race may show only in whoever fills the stage next.
std::string hint_for(const Warp& warp) {
  for (const Block& block : warp.block.cluster.blocks) {
    if (const PhaseWait& wait = block.repeated_wait; wait.barrier != nullptr)
      return fmt::format(
          ". The wait at {} may have the wrong parity, since it has passed twice on phase {} of {}",
          block.launch.kernel.module->describe(*wait.instruction->statement), wait.phase - 1,
          describe(*wait.barrier, warp));
  }
  return "";
}

}  // namespace

const Instruction& AsyncComparison::instruction_of(Stamp stamp) const {
  return access_.warp.block.launch.kernel.code[stamp.instruction];
}

bool AsyncComparison::is_of_own_block(Stamp earlier) const {
  return !ordering_.is_common(area_) || ordering_.block_of(earlier) == ordering_.block();
}

Stamp AsyncComparison::begin() {
  completions_.note_work(*access_.asynchrony, access_.warp.block);
  return Stamp::of(access_.asynchrony->completion, access_.warp.thread(access_.asynchrony->lane),
                   Stamp::asynchronous, access_.instruction.number);
}

bool AsyncComparison::races_with_work(Stamp earlier, bool earlier_writes, unsigned thread) {
  // Reductions may meet each other, and atomics.
  if (access_.use == Use::update && instruction_of(earlier).strength.kind != Stamp::plain && earlier_writes)
    return false;
  if (is_settled(earlier.time)) return false;
  Memo& memo = memos_[earlier.time % memos_.size()];
  if (memo.completion != earlier.time) memo = {earlier.time};
  const Mask own = 1U << thread % warp_size;
  if ((memo.asked & own) == 0 && completions_.precedes(earlier.time, ordering_, thread)) memo.ordered |= own;
  memo.asked |= own;
  return (memo.ordered & own) == 0;
}

bool AsyncComparison::races(Stamp earlier, bool earlier_writes, unsigned thread) {
  if (earlier.time == 0) return false;
  if (earlier.kind == Stamp::asynchronous) return races_with_work(earlier, earlier_writes, thread);
  if (access_.use == Use::update && instruction_of(earlier).strength.kind != Stamp::plain) return false;
  if (earlier.kind == Stamp::agreed && access_.use == Use::read) return false;
  return !ordering_.precedes(earlier, !earlier_writes, thread, ordering_.is_common(area_));
}

bool AsyncComparison::lacks_fence(Stamp store, unsigned thread, ProxyFences& fences) const {
  return store.time != 0 && store.kind != Stamp::asynchronous && access_.asynchrony->needs_proxy_fence &&
         !instruction_of(store).is_asynchronous_copy && is_of_own_block(store) &&
         !fences.separate(ordering_, store, area_.window, thread);
}

bool AsyncComparison::check_write(Stamp write, std::uint64_t offset, ProxyFences& fences) {
  const Asynchrony& asynchrony = *access_.asynchrony;
  const auto check = [&](AsyncComparison& own) {
    const unsigned thread = own.access_.warp.thread(asynchrony.lane);
    if (own.races(write, true, thread)) {
      own.report_race(write, true, offset, asynchrony.lane);
    } else if (own.lacks_fence(write, thread, fences)) {
      own.report_missing_fence(write, offset);
    } else {
      return true;
    }
    return false;
  };
  bool is_clean = check(*this);
  for (unsigned i = 1; i < asynchrony.warps; ++i) {
    const Access of_warp{access_.instruction, access_.warp.block.warps[access_.warp.index + i],
                         access_.space,       access_.bytes,
                         access_.use,         &asynchrony};
    AsyncComparison other(of_warp, area_, ordering_, completions_);
    is_clean &= check(other);
  }
  return is_clean;
}

AsyncComparison::Alike AsyncComparison::check_cell(const ShadowCell& cell, Stamp own, std::uint64_t offset,
                                                   ProxyFences& fences) {
  const auto warpgroup_of = [](Stamp stamp) { return stamp.thread / warp_size / Warpgroup::warps; };
  const Stamp write = cell.write;
  const Stamp last = cell.reads[0];
  const bool is_of_warpgroup = last.kind == Stamp::asynchronous && warpgroup_of(last) == warpgroup_of(own);
  const bool is_of_product = is_of_warpgroup && is_product(instruction_of(last));
  Alike alike{write.bits(), ~std::uint64_t{0}, last.bits()};
  if (is_of_product && last.thread == own.thread && last.instruction == own.instruction &&
      access_.asynchrony->warps == 1) {
    // That read was held against the same write, since a change would have dropped it.
    alike.compared = 0;
  } else if (!ordering_.is_common(area_) && write.time < ordering_.last_full_barrier() &&
             write.kind != Stamp::asynchronous && instruction_of(write).is_asynchronous_copy) {
    alike.compared = Stamp::but_thread;
  } else if (write.bits() != clean_write_ && !check_write(write, offset, fences)) {
    alike.read = none_alike;
  } else {
    clean_write_ = write.bits();
  }
  // The products of one warpgroup end in their order, so its latest stands for all.
  alike.keeps_last = last.time != 0 && !(is_of_product || (is_of_warpgroup && last.time == own.time));
  return alike;
}

void AsyncComparison::read(const Reach& reach, ProxyFences& fences) {
  const Stamp own = begin();
  const std::uint64_t own_bits = own.bits();
  Alike alike{.read = none_alike};
  const auto visit = [&](unsigned piece, ShadowCell& cell) __attribute__((always_inline)) {
    if ((((cell.write.bits() ^ alike.write) & alike.compared) | (cell.reads[0].bits() ^ alike.read)) != 0)
        [[unlikely]]
      alike = check_cell(cell, own, reach.offsets[piece], fences);
    if (alike.keeps_last) store_at(&cell.reads[1], cell.reads[0].bits());
    store_at(cell.reads.data(), own_bits);
  };
  area_.shadow.for_each_of_lanes(reach.lanes, reach.offsets, access_.bytes, area_.bytes, visit);
}

void AsyncComparison::write(const Reach& reach, const Stored& stored) {
  const Stamp own = begin();
  for_each_lane(reach.lanes, [&](unsigned piece) {
    const std::uint64_t offset = reach.offsets[piece];
    // Tiles that overlap may well write one value to one place.
    const bool is_harmless =
        area_.window == Window::global && access_.use == Use::write &&
        std::memcmp(area_.data + offset, &stored.values[std::size_t{piece} * access_.bytes], access_.bytes) ==
            0;
    for (ShadowCell& cell :
         is_harmless ? std::span<ShadowCell>{} : area_.shadow.of_access(offset, access_.bytes, area_.bytes)) {
      bool has_raced = false;
      for (const Stamp reader : cell.reads) {
        if (!races(reader, reader.is_of_write(), own.thread)) continue;
        report_race(reader, reader.is_of_write(), offset, access_.asynchrony->lane);
        has_raced = true;
      }
      // Whoever has read it has mostly waited for its writer, so that would be the same fault.
      if (!has_raced && races(cell.write, true, own.thread))
        report_race(cell.write, true, offset, access_.asynchrony->lane);
      cell = {own, {}};
    }
  });
}

std::string AsyncComparison::describe_own(unsigned lane) const {
  const std::string who = access_.warp.who(access_.instruction, lane);
  return access_.asynchrony != nullptr ? fmt::format("the {} of {}", name_of(access_.instruction), who) : who;
}

std::string AsyncComparison::describe_earlier(Stamp earlier) const {
  const Launch& launch = access_.warp.block.launch;
  const std::string line = launch.kernel.module->describe(*instruction_of(earlier).statement);
  if (earlier.kind == Stamp::asynchronous || earlier.time == Stamp::in_flight)
    return fmt::format("the {} at {}", name_of(instruction_of(earlier)), line);
  return fmt::format(
      "thread {} of block {} at {}", to_text(launch.block.at(earlier.thread)),
      to_text(launch.grid.at(is_of_own_block(earlier) ? ordering_.block() : ordering_.block_of(earlier))),
      line);
}

std::string AsyncComparison::why_unordered(Stamp work, bool writes, unsigned lane) const {
  const Warp& warp = access_.warp;
  const Completions::Record& record = completions_[work.time];
  if (is_product(instruction_of(work))) return "it does not come after a wgmma.wait_group for that";
  if (area_.window == Window::global && record.block != warp.block.number)
    return fmt::format("nothing orders it after that, which block {} has started",
                       to_text(warp.block.launch.grid.at(record.block)));
  if (record.area == nullptr)
    return fmt::format("it does not come after a cp.async.bulk.wait_group for that{}",
                       writes ? ", without .read" : "");
  if (area_.window == Window::global) return "it does not come after a wait for that copy's mbarrier";
  const std::string barrier = "the mbarrier at " + describe(*record.area, record.offset, warp);
  const PhaseWait& wait = warp.threads[lane].passed;
  if (wait.barrier == nullptr || access_.use != Use::read)
    return fmt::format("it does not come after a wait for phase {} of {}", record.phase, barrier);
  const std::string line = warp.block.launch.kernel.module->describe(*wait.instruction->statement);
  if (wait.barrier->area == record.area && wait.barrier->offset == record.offset)
    return fmt::format(
        "its wait at {} was for another phase: that copy ends phase {} of {}, and only {} had ended", line,
        record.phase, barrier, wait.phase);
  return fmt::format("its last wait, at {}, was for {}, and that copy ends phase {} of another, {}", line,
                     describe(*wait.barrier, warp), record.phase, barrier);
}

void AsyncComparison::report_race(Stamp earlier, bool earlier_writes, std::uint64_t offset,
                                  unsigned lane) const {
  report(access_.warp.block.launch, Finding::Kind::race, access_.instruction.statement,
         instruction_of(earlier).statement, [&] {
           const std::string start = fmt::format("a race at {}: {} {} it",
                                                 describe(area_, offset, access_.warp), describe_own(lane),
                                                 access_.use == Use::read ? "reads"
                                                 : earlier_writes         ? "writes"
                                                                          : "overwrites");
           const std::string other = describe_earlier(earlier);
           const char* const doing = earlier_writes ? "writing" : "reading";
           if (earlier.kind == Stamp::asynchronous)
             return fmt::format("{} while {} may still be {} it, since {}{}", start, other, doing,
                                why_unordered(earlier, earlier_writes, lane), hint_for(access_.warp));
           return fmt::format("{} while {} may still be {} it, with nothing to order the two{}", start, other,
                              doing, hint_for(access_.warp));
         });
}

void AsyncComparison::report_missing_fence(Stamp store, std::uint64_t offset) const {
  report(access_.warp.block.launch, Finding::Kind::race, access_.instruction.statement,
         instruction_of(store).statement, [&] {
           return fmt::format(
               "a missing proxy fence at {}: {} reads it, and may not see what {} has stored, since no "
               "fence.proxy.async lies between the two",
               describe(area_, offset, access_.warp), describe_own(access_.asynchrony->lane),
               describe_earlier(store));
         });
}

}  // namespace conformance::ptx
