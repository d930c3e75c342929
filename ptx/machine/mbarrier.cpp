#include "ptx/machine/mbarrier.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "ptx/machine/cluster.hpp"
#include "ptx/machine/transfer.hpp"

namespace conformance::ptx {
namespace {

struct Word {
  static constexpr std::uint32_t usual_mark = 0x6D626172;
  std::uint32_t number, mark = usual_mark;
};

std::pair<Area*, std::uint64_t> locate(const Access& access, std::uint64_t address, unsigned lane) {
  if (window_of(address) != Window::shared)
    access.warp.fail(Finding::Kind::address_space, "an mbarrier that is not in shared memory",
                     access.instruction, lane);
  return access.locate_one(address, lane);
}

}  // namespace

std::string describe(const Mbarrier& barrier, const Warp& warp) {
  return "the mbarrier at " + describe(*barrier.area, barrier.offset, warp);
}

void MbarrierUse::initialise(const Instruction& instruction, Warp& warp, unsigned lane, std::uint64_t address,
                             std::uint32_t count) {
  const Access access{instruction, warp, Space::shared, sizeof(Word), Use::write};
  const auto [area, offset] = locate(access, address, lane);
  if (count == 0 || count > Mbarrier::largest_count)
    warp.fail(
        Finding::Kind::barrier,
        fmt::format("an mbarrier for {} arrivals, and PTX allows 1 to {}", count, Mbarrier::largest_count),
        instruction, lane);
  const Mbarrier fresh{.area = area,
                       .offset = offset,
                       .count = count,
                       .pending = count,
                       .current = warp.block.watchers.new_completion(),
                       .initialising_warp = warp.index};
  std::deque<Mbarrier>& all = warp.block.mbarriers;
  const auto earlier = std::ranges::find_if(
      all, [&](const Mbarrier& own) { return own.area == fresh.area && own.offset == fresh.offset; });
  if (earlier != all.end() && earlier->copy != nullptr)
    warp.fail(Finding::Kind::barrier,
              fmt::format("an mbarrier that is initialised again while the copy at {} is under way",
                          warp.block.launch.kernel.module->describe(*earlier->copy->statement)),
              instruction, lane);
  const Word word{static_cast<std::uint32_t>(earlier - all.begin())};
  earlier == all.end() ? all.push_back(fresh) : void(*earlier = fresh);
  Stored stored;
  std::memcpy(&stored.values[lane * sizeof(Word)], &word, sizeof(Word));
  write(access, Reach::of_one_place(*area, offset, 1U << lane), stored);
  warp.block.has_moved_on = true;
}

MbarrierUse::MbarrierUse(const Instruction& instruction, Warp& warp, Mask lanes, std::uint64_t address,
                         Space space)
    : instruction_(instruction), warp_(warp), lanes_(lanes) {
  std::uint64_t offset = 0;
  std::tie(area_, offset) =
      locate({instruction, warp, space, sizeof(Word), Use::read}, address, first_of(lanes));
  Word word{};
  std::memcpy(&word, area_->data + offset, sizeof(Word));
  std::deque<Mbarrier>& all = warp.block.cluster.blocks[area_->rank].mbarriers;
  if (word.mark != Word::usual_mark || word.number >= all.size() || all[word.number].area != area_ ||
      all[word.number].offset != offset)
    fail(fmt::format(
        "an mbarrier at {} that has not been initialised yet, or has been invalidated or overwritten",
        describe(*area_, offset, warp)));
  barrier_ = &all[word.number];
}

void MbarrierUse::touch(bool is_by_copy) const {
  const Asynchrony asynchrony{barrier_->current, first_of(lanes_), false, barrier_};
  begin_read(
      {instruction_, warp_, Space::cluster, sizeof(Word), Use::read, is_by_copy ? &asynchrony : nullptr},
      Reach::of_one_place(*area_, barrier_->offset, lanes_));
}

void MbarrierUse::expect(std::uint64_t bytes) const {
  if (bytes > Mbarrier::largest_count)
    fail(fmt::format("a wrong byte count: {} are expected, and PTX allows {}", bytes,
                     Mbarrier::largest_count));
  barrier_->expected_bytes += bytes;
  barrier_->expectation = &instruction_;
}

void MbarrierUse::bring(std::uint64_t bytes, bool is_by_copy) const {
  barrier_->brought_bytes += bytes;
  if (is_by_copy) barrier_->copy = &instruction_;
  settle();
}

std::uint64_t MbarrierUse::arrive(std::uint32_t count, bool drops) const {
  Mbarrier& own = *barrier_;
  if (own.pending == 0 && own.copy != nullptr)
    fail(fmt::format(
             "a stage that is refilled before it is read: nobody has waited for phase {} of {}, which has "
             "all its {} arrivals and the copy at {}, and it gets one more",
             own.phase, describe(own, warp_), own.count, line_of(*own.copy)),
         own.copy);
  if (count > own.pending)
    fail(fmt::format("more arrivals than the {} that a phase of {} takes, with no wait for its end",
                     own.count, describe(own, warp_)),
         own.last_arrival);
  const std::uint64_t state = std::uint64_t{own.phase} << 32 | own.pending;
  own.pending -= count;
  own.count -= drops ? count : 0;
  own.last_arrival = &instruction_;
  warp_.block.watchers.tell(Topic::order, &Watcher::join_phase, warp_, own.current);
  settle();
  return state;
}

void MbarrierUse::invalidate() const {
  Stored stored;
  stored.values = {};
  write({instruction_, warp_, Space::shared, sizeof(Word), Use::write},
        Reach::of_one_place(*area_, barrier_->offset, lanes_), stored);
}

MbarrierUse::Answer MbarrierUse::test(std::uint32_t parity) const {
  // So that code which does not poll to the end reads its stage too early.
  constexpr std::uint32_t most_delays = 16;
  Mbarrier& own = *barrier_;
  if (own.phase % 2 == parity && is_ready()) {
    if (own.delays++ < most_delays) return Answer::delayed;
    end_phase();
  }
  const bool has_ended = own.phase % 2 != parity;
  const Mbarrier* const last_passed = warp_.threads[first_of(lanes_)].passed.barrier;
  if (has_ended && own.phase > 0 && has(own.seen_by, warp_.index) && last_passed != nullptr &&
      last_passed != &own)
    warp_.block.repeated_wait = {&instruction_, &own, own.phase};
  warp_.threads_are_used = true;
  for_each_lane(lanes_, [&](unsigned lane) {
    (has_ended ? warp_.threads[lane].passed : warp_.threads[lane].failed) = {&instruction_, &own, own.phase};
  });
  if (!has_ended) return Answer::incomplete;
  if (own.phase > own.seen_phase + 1)
    fail(
        fmt::format("{} phases of {} have ended with no wait between them, so a wait cannot tell them apart: "
                    "it has more arrivals than its count of {}, the last at {}",
                    own.phase - own.seen_phase, describe(own, warp_), own.count, line_of(*own.last_arrival)),
        own.last_arrival);
  own.seen_phase = own.phase;
  own.seen_by |= 1U << warp_.index;
  touch(false);
  if (own.ended != 0)
    warp_.block.watchers.tell(Topic::order, &Watcher::await_phase, warp_, lanes_, own.ended);
  return Answer::ended;
}

bool MbarrierUse::is_ready() const {
  return barrier_->pending == 0 && barrier_->count > 0 && barrier_->brought_bytes == barrier_->expected_bytes;
}

void MbarrierUse::settle() const {
  const Mbarrier& own = *barrier_;
  warp_.block.has_moved_on = true;
  if (own.pending == 0 && own.brought_bytes > own.expected_bytes) {
    const Instruction& last = own.copy != nullptr ? *own.copy : instruction_;
    fail(fmt::format(
             "a wrong byte count: a phase of {} expects {} bytes{}, and copies bring {}, the last at {}",
             describe(own, warp_), own.expected_bytes,
             own.expectation != nullptr ? " at " + line_of(*own.expectation) : "", own.brought_bytes,
             line_of(last)),
         &last == &instruction_ ? own.expectation : &last);
  }
  // The last threads may drop out, and still end their own phase.
  if (own.pending == 0 && own.brought_bytes == own.expected_bytes && own.copy == nullptr) end_phase();
}

void MbarrierUse::end_phase() const {
  Mbarrier& own = *barrier_;
  own.ended = std::exchange(own.current, warp_.block.watchers.new_completion());
  warp_.block.watchers.tell(Topic::order, &Watcher::end_phase, own.ended, own.current);
  ++own.phase;
  own.seen_by = own.delays = 0;
  own.pending = own.count;
  own.expected_bytes = own.brought_bytes = 0;
  own.expectation = own.copy = nullptr;
  warp_.block.has_moved_on = true;
}

std::string MbarrierUse::line_of(const Instruction& instruction) const {
  return warp_.block.launch.kernel.module->describe(*instruction.statement);
}

void MbarrierUse::fail(const std::string& what, const Instruction* other) const {
  try {
    warp_.fail(Finding::Kind::barrier, what, instruction_, first_of(lanes_));
  } catch (Finding& finding) {
    if (other != nullptr)
      finding.lines.push_back(warp_.block.launch.kernel.module->line_of(*other->statement));
    throw;
  }
}

}  // namespace conformance::ptx
