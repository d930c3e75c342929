// What the lanes of a warp do together. The last input of each is the mask of those that take part.
#include <fmt/core.h>

#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/state.hpp"

namespace conformance::ptx {
namespace {

using Row = std::array<u32, warp_size>;
enum Shuffle : u32 { up, down, butterfly, indexed };

template <Shuffle Kind>
void shuffle(const Instruction& instruction, Warp& warp, Mask lanes) {
  const u32* const members = warp.frame.in(instruction.in[3]);
  const u32 width = warp_size - (warp.frame.in(instruction.in[2])[first_of(lanes)] >> 8 & 31);
  if (!std::has_single_bit(width))
    warp.fail(Finding::Kind::barrier, fmt::format("a shuffle of width {}, which is no power of two", width),
              instruction, first_of(lanes));
  // Returns the lanes whose source takes no part.
  const auto run = [&](Frame frame, u32 undefined) {
    const u32* const values = frame.in(instruction.in[0]);
    const u32* const distances = frame.in(instruction.in[1]);
    const u32* const limits = frame.in(instruction.in[2]);
    alignas(64) Row sources;
    Mask in_range = 0;
    Mask absent = 0;
#pragma GCC unroll 1
    for (u32 lane = 0; lane < warp_size; ++lane) {
      const u32 distance = distances[lane] & 31;
      const u32 segment = limits[lane] >> 8 & 31;
      const auto limit = static_cast<s32>((lane & segment) | (limits[lane] & 31 & ~segment));
      const auto source = static_cast<s32>(Kind == up          ? lane - distance
                                           : Kind == down      ? lane + distance
                                           : Kind == butterfly ? lane ^ distance
                                                               : (lane & segment) | (distance & ~segment));
      const bool is_valid = Kind == up ? source >= limit : source <= limit;
      sources[lane] = is_valid ? static_cast<u32>(source) : lane;
      in_range |= lane_bits<u32>[lane] & -static_cast<u32>(is_valid);
      absent |= lane_bits<u32>[lane] & (((lanes & members[lane]) >> sources[lane] & 1) - 1);
    }
    alignas(64) Row results;
    for (u32 lane = 0; lane < warp_size; ++lane) results[lane] = values[sources[lane]];
    for_each_lane(absent & lanes, [&](unsigned lane) { results[lane] = undefined; });
    put(frame, instruction.out[0], results, lanes);
    frame.set_mask(instruction.out[1], lanes, in_range);
    return absent & lanes;
  };
  constexpr u32 twin_of_undefined = ~(0x01010101 * static_cast<u32>(unwritten_difference));
  if (warp.has_twin) run(warp.twin, twin_of_undefined);
  const Mask absent = run(warp.frame, ~0U);
  if (absent == 0) return;
  warp.begin_doubt({&instruction});
  for_each_lane(absent, [&](unsigned lane) { warp.twin.set(instruction.out[0], lane, twin_of_undefined); });
}

/// A value and a predicate, of which the statement may want only the first.
void assign_pair(Decoder& d, Type type) {
  const std::span<const Operand> results = d.items(0);
  const Slots made{d.temporary(type), d.temporary(types::pred)};
  d.last().out = made;
  for (std::size_t i = 0; i < results.size(); ++i)
    d.assign(results[i], made.at(i), i == 0 ? type : types::pred);
}

Instruction& emit_collective(Decoder& d, Slots inputs) {
  d.required({"sync"});
  inputs.push_back(d.in(d.operand_count() - 1, types::b32));
  return d.emit(Flow::collective, std::move(inputs));
}

void decode_shuffle(Decoder& d) {
  constexpr std::array<Effect, 4> works{shuffle<up>, shuffle<down>, shuffle<butterfly>, shuffle<indexed>};
  const u32 kind = d.required({"up", "down", "bfly", "idx"});
  Instruction& instruction = emit_collective(d, d.inputs(3, types::b32));
  const Slots& inputs = instruction.in;
  // All lanes in one segment, as shfl.up and the others write it.
  const bool is_of_whole_warp =
      inputs[2] == d.constant(kind == up ? 0 : 31) && inputs[3] == d.constant(all_lanes);
  instruction.only_fills_registers = is_of_whole_warp;
  instruction.effect = works[kind];
  if (is_of_whole_warp && kind == butterfly && inputs[1].is_constant) instruction.known = Known::butterfly;
  assign_pair(d, types::b32);
}

/// `Work` gives a lane's result from the lanes of its group.
template <class Work>
void in_groups(const Instruction& instruction, Frame frame, Mask lanes) {
  std::array<std::pair<u64, bool>, warp_size> results;
  for_each_lane(lanes, [&](unsigned lane) {
    results[lane] = Work{}(instruction, frame, lanes & frame.in(instruction.in.back())[lane], lane);
  });
  for_each_lane(lanes, [&](unsigned lane) {
    frame.set(instruction.out[0], lane, results[lane].first);
    frame.set(instruction.out[1], lane, results[lane].second ? 1 : 0);
  });
}

template <class Work>
void emit_in_groups(Decoder& d, Slots inputs, u32 mode, Type result, Work /*captures_nothing*/) {
  Instruction& instruction = emit_collective(d, std::move(inputs));
  instruction.pure = in_groups<Work>;
  instruction.mode = mode;
  assign_pair(d, result);
}

void vote(Decoder& d) {
  emit_in_groups(d, {d.in(1, types::pred)}, d.required({"all", "any", "uni", "ballot"}), d.type(),
                 [](const Instruction& instruction, Frame frame, Mask group, unsigned) {
                   const Mask votes = *frame.in(instruction.in[0]) & group;
                   return std::pair{std::array<u64, 4>{votes == group, votes != 0,
                                                       votes == group || votes == 0, votes}[instruction.mode],
                                    false};
                 });
}

void match(Decoder& d) {
  emit_in_groups(d, {d.in(1)}, d.required({"any", "all"}), types::b32,
                 [](const Instruction& instruction, Frame frame, Mask group, unsigned lane) {
                   Mask same = 0;
                   for_each_lane(group, [&](unsigned other) {
                     same |=
                         (frame.get(instruction.in[0], other) == frame.get(instruction.in[0], lane) ? 1U : 0U)
                         << other;
                   });
                   return std::pair{u64{instruction.mode == 0 || same == group ? same : 0}, same == group};
                 });
}

void reduce(Decoder& d) {
  if (d.type().is_real()) throw Lacking{};
  emit_in_groups(d, {d.in(1)}, d.required({"add", "min", "max", "and", "or", "xor"}), d.type(),
                 [](const Instruction& instruction, Frame frame, Mask group, unsigned lane) {
                   const auto value = [&](unsigned of) {
                     return static_cast<s64>(number_in(frame.in(instruction.in[0])[of], instruction.type));
                   };
                   s64 total = value(lane);
                   for_each_lane(group & ~(1U << lane), [&](unsigned other) {
                     const s64 next = value(other);
                     total = std::array{total + next, std::min(total, next), std::max(total, next),
                                        total & next, total | next,          total ^ next}[instruction.mode];
                   });
                   return std::pair{static_cast<u64>(total), false};
                 });
}

void elect(Decoder& d) {
  emit_in_groups(d, {}, 0, types::u32, [](const Instruction&, Frame, Mask group, unsigned lane) {
    return std::pair{u64{first_of(group)}, first_of(group) == lane};
  });
}

void active_mask(Decoder& d) {
  const Pure work = [](const Instruction& instruction, Frame frame, Mask lanes) {
    for_each_lane(lanes, [&](unsigned lane) { frame.set(instruction.out[0], lane, lanes); });
  };
  d.assign(d.compute(work, types::b32, {}));
}

void barrier(Decoder& d) {
  if (d.has("warp")) {
    emit_collective(d, {}).orders_memory = true;
    return;
  }
  enum : u32 { sync, arrive, reduces };
  d.ignore({"cta"});
  const u32 action = d.required({"sync", "arrive", "red"});
  u32 mode =
      (action != arrive ? barrier_waits : 0) | (d.has("aligned") || d.name() == "bar" ? barrier_aligned : 0);
  const std::size_t first = action == reduces ? 1 : 0;
  if (action == reduces)
    mode |= std::array{barrier_counts, barrier_all, barrier_any}[d.required({"popc", "and", "or"})];
  const Slot threads = d.operand_count() > 1 + 2 * first ? d.in(first + 1, types::u32) : d.constant(0);
  const Slot vote = action == reduces ? d.in(d.operand_count() - 1, types::pred) : d.constant(0, types::pred);
  d.emit(Flow::barrier, {d.in(first, types::u32), threads, vote}).mode = mode;
  if (action == reduces) d.assign_results(d.items(0), d.type());
}

}  // namespace

Instruction& emit_convergence(Decoder& decoder, Slots inputs) {
  decoder.ignore({"sync", "aligned"});
  inputs.push_back(decoder.constant(all_lanes));
  decoder.emit(Flow::collective, std::move(inputs)).needs_whole_warp = true;
  return decoder.last();
}

Instruction& emit_joint_access(Decoder& decoder, Slots inputs) {
  emit_convergence(decoder, std::move(inputs)).orders_memory = true;
  return decoder.last();
}

Opcodes collective_opcodes() {
  return {{"shfl", decode_shuffle}, {"vote", vote},      {"match", match},
          {"redux", reduce},        {"elect", elect},    {"activemask", active_mask},
          {"bar", barrier},         {"barrier", barrier}};
}

}  // namespace conformance::ptx
