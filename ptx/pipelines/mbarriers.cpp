// The instructions of barriers in shared memory. The first input of each is the barrier's generic address.
#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/state.hpp"

namespace conformance::ptx {
namespace {

enum ArrivalMode : u32 { drops = 1, releases = 2, expects = 4 };

u32 number(const Instruction& instruction, const Warp& warp, unsigned lane) {
  return static_cast<u32>(warp.frame.get(instruction.in[1], lane));
}

/// Lanes with the same inputs are served together.
template <class Visit>
void for_each_use(const Instruction& instruction, Warp& warp, Mask lanes, Visit visit) {
  check_inputs_are_defined(instruction, warp, lanes);
  const u64* const addresses = warp.frame.in<u64>(instruction.in[0]);
  const u32* const numbers = warp.frame.in(instruction.in[1]);
  for (Mask alike = 0; lanes != 0; lanes &= ~alike) {
    const unsigned first = first_of(lanes);
    alike = 0;
    for_each_lane(lanes, [&](unsigned lane) {
      alike |= (addresses[lane] == addresses[first] && numbers[lane] == numbers[first] ? 1U : 0U) << lane;
    });
    visit(MbarrierUse(instruction, warp, alike, addresses[first], instruction.space), alike, numbers[first]);
  }
}

void initialise(const Instruction& instruction, Warp& warp, Mask lanes) {
  check_inputs_are_defined(instruction, warp, lanes);
  for_each_lane(lanes, [&](unsigned lane) {
    MbarrierUse::initialise(instruction, warp, lane, warp.frame.get(instruction.in[0], lane),
                            number(instruction, warp, lane));
  });
}

/// Its number is of bytes if it expects any, and else of arrivals.
void arrive(const Instruction& instruction, Warp& warp, Mask lanes) {
  const auto has_mode = [&](ArrivalMode mode) { return (instruction.mode & mode) != 0; };
  for_each_use(instruction, warp, lanes, [&](const MbarrierUse& use, Mask alike, u32 given) {
    use.touch(false);
    const u32 count = has_mode(expects) ? 1 : given;
    for (Mask rest = alike, own = 0; rest != 0; rest &= ~own) {
      // A phase gets only what those lanes release that it counts.
      own = rest;
      while (!std::has_single_bit(own) && u64{count} * std::popcount(own) > use.barrier().pending)
        own ^= std::bit_floor(own);
      if (has_mode(releases)) warp.block.watchers.tell(Topic::order, &Watcher::fence, warp, own, false);
      for_each_lane(own, [&](unsigned lane) {
        if (has_mode(expects)) use.expect(given);
        const u64 state = use.arrive(count, has_mode(drops));
        warp.in_each_frame([&](Frame frame) { frame.set(instruction.out[0], lane, state); });
      });
    }
  });
}

void invalidate(const Instruction& instruction, Warp& warp, Mask lanes) {
  for_each_use(instruction, warp, lanes, [](const MbarrierUse& use, Mask, u32) { use.invalidate(); });
}

template <bool Expects>
void count_bytes(const Instruction& instruction, Warp& warp, Mask lanes) {
  for_each_use(instruction, warp, lanes, [&](const MbarrierUse& use, Mask alike, u32 bytes) {
    use.touch(false);
    for_each_lane(alike, [&](unsigned) { Expects ? use.expect(bytes) : use.bring(bytes, false); });
  });
}

void test(const Instruction& instruction, Warp& warp, Mask lanes) {
  Mask ended = 0;
  warp.has_failed_wait = false;
  for_each_use(instruction, warp, lanes, [&](const MbarrierUse& use, Mask alike, u32 parity) {
    const MbarrierUse::Answer answer = use.test(parity & 1);
    ended |= answer == MbarrierUse::Answer::ended ? alike : 0;
    warp.has_failed_wait |= answer == MbarrierUse::Answer::incomplete;
  });
  warp.in_each_frame([&](Frame frame) { frame.set_mask(instruction.out[0], lanes, ended); });
}

/// Its number is of arrivals.
void arrive_after_copies(const Instruction& instruction, Warp& warp, Mask lanes) {
  for_each_use(instruction, warp, lanes, [&](const MbarrierUse& use, Mask alike, u32 count) {
    use.touch(false);
    for_each_lane(alike, [&](unsigned lane) {
      warp.copies.hand_over(warp, lane, use.barrier());
      if (count != 0) use.arrive(count, false);
    });
  });
}

Instruction& emit_use(Decoder& d, Effect work, std::size_t place, Slot given) {
  d.ignore({"release", "acquire", "relaxed", "cta", "cluster"});
  Decoder::Address address = d.address(place, d.space());
  // libcu++ gives one such address with no space.
  if (address.space == Space::generic && address.base.width == Slot::Width::narrow)
    address.space = Space::shared;
  d.kernel().has_asynchronous_work = true;
  Instruction& instruction = d.effect(work, {d.generic(address), given});
  instruction.space = address.space;
  instruction.strength = {.kind = Stamp::atomic, .observes = false};
  return instruction;
}

void decode_arrival(Decoder& d, u32 mode) {
  d.ignore({"noComplete"});
  mode |= (d.sees("relaxed") ? 0U : releases) | (d.has("expect_tx") ? expects : 0U);
  emit_use(d, arrive, 1, d.operand_count() > 2 ? d.in(2, types::u32) : d.constant(1)).mode = mode;
  d.assign_results(d.items(0), types::b64);
}

void decode_test(Decoder& d) {
  const Slot parity =
      d.has("parity") ? d.in(2, types::u32)
                      : d.compute(lanewise<u32, u64>([](u64 state) { return MbarrierUse::parity_of(state); }),
                                  types::u32, {d.in(2, types::b64)});
  // Only its own block can wait for a barrier.
  emit_use(d, test, 1, parity).space = Space::shared;
  d.assign_results(d.items(0), types::pred);
}

void decode_pending_count(Decoder& d) {
  const Pure work = lanewise<u32, u64>([](u64 state) { return MbarrierUse::pending_of(state); });
  d.assign(d.operand(0), d.compute(work, types::u32, {d.in(1)}), types::u32);
}

}  // namespace

Opcodes mbarrier_opcodes() {
  return {
      {"mbarrier.init", [](Decoder& d) { emit_use(d, initialise, 0, d.in(1, types::u32)).strength = {}; }},
      {"mbarrier.inval", [](Decoder& d) { emit_use(d, invalidate, 0, d.constant(0)).strength = {}; }},
      {"mbarrier.arrive", [](Decoder& d) { decode_arrival(d, 0); }},
      {"mbarrier.arrive_drop", [](Decoder& d) { decode_arrival(d, drops); }},
      {"mbarrier.expect_tx", [](Decoder& d) { emit_use(d, count_bytes<true>, 0, d.in(1, types::u32)); }},
      {"mbarrier.complete_tx", [](Decoder& d) { emit_use(d, count_bytes<false>, 0, d.in(1, types::u32)); }},
      {"mbarrier.test_wait", decode_test},
      {"mbarrier.try_wait", decode_test},
      {"mbarrier.pending_count", decode_pending_count},
      // Without .noinc it adds one to those pending, and takes it off again.
      {"cp.async.mbarrier.arrive",
       [](Decoder& d) { emit_use(d, arrive_after_copies, 0, d.constant(d.has("noinc") ? 1 : 0)); }}};
}

}  // namespace conformance::ptx
