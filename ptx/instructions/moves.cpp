// Moving, packing, and changing the space of an address.
#include "ptx/instructions/common_work.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/memory/area.hpp"

namespace conformance::ptx {
namespace {

void move(Decoder& d) {
  const auto element_of = [&](std::size_t count) {
    return types::b32.with_bits(8 * d.type().bytes() / static_cast<unsigned>(count));
  };
  if (const std::span<const Operand> results = d.items(0); results.size() > 1) {
    const Type element = element_of(results.size());
    const Slot whole = d.in(1);
    for (unsigned i = 0; i < results.size(); ++i)
      d.assign(
          results[i],
          i == 0 && whole.width == Slot::Width::narrow ? d.copy(whole) : part_of(d, whole, i, element.bits),
          element);
  } else if (const std::span<const Operand> items = d.items(1); items.size() > 1) {
    Slots parts;
    for (const Operand& item : items) parts.push_back(d.in(item, element_of(items.size())));
    d.assign(packed(d, parts, element_of(items.size()).bits));
  } else {
    d.assign(d.in(1));
  }
}

void convert_address(Decoder& d) {
  const bool leaves_generic = d.has("to");
  const u64 window = start_of(window_for(d.space()));
  if (window == 0) return d.assign(d.in(1));
  if (d.type().bits != 64) throw Lacking{};
  // An address of the shared or local space has only 32 bits.
  // A compiler may move one of shared memory below zero, and bring it back once it is generic.
  const u64 below = !leaves_generic && window == start_of(Window::shared) ? shared_address::array_spacing : 0;
  const auto plus = [&](Slot value, u64 number) {
    return number == 0
               ? value
               : d.compute(alike<u64, 2>(std::plus{}), d.type(), {value, d.constant(number, d.type())});
  };
  const Slot within = combined(d, "and", d.type(), plus(d.in(1), below), d.constant(low_bits(32), d.type()));
  d.assign(leaves_generic ? within : plus(within, window - below));
}

Slot rank_of_address(Decoder& d, Slot address) {
  const Scalar work = [](const Lane& x) -> u64 {
    const u32 above = static_cast<u32>(x.a) >> shared_address::rank_shift;
    return above == 0 ? x.b : above - 1;
  };
  return d.compute_by_lane(work, types::u32, {address, special_register(d, "%cluster_ctarank")});
}

void is_in_space(Decoder& d) {
  const Space space = d.space();
  if (space == Space::generic || space == Space::constant) throw Lacking{};
  const Slot address = d.in(1, types::b64);
  const Window window = space == Space::parameter ? Window::parameter : window_for(space);
  Slot is_in = d.compute(lanewise<bool, u64, u64>([](u64 a, u64 start) { return (a ^ start) >> 56 == 0; }),
                         types::pred, {address, d.constant(start_of(window), types::b64)});
  if (space == Space::shared && d.kernel().module->architecture >= 90) {
    const Slots inputs{rank_of_address(d, address), special_register(d, "%cluster_ctarank")};
    is_in = combined(d, "and", types::pred, is_in,
                     d.compute(lanewise<bool, u32, u32>(std::equal_to{}), types::pred, inputs));
  }
  d.assign(d.operand(0), is_in, types::pred);
}

void map_to_rank(Decoder& d) {
  d.space();
  const Slots inputs{d.in(1), d.in(2, types::u32), special_register(d, "%cluster_nctarank")};
  const Scalar work = [](const Lane& x) -> u64 {
    // A block that is alone may have so many arrays that they need the bits of a rank.
    if (x.c == 1 && x.b == 0) return x.a;
    return (x.a & ~low_bits(32)) | shared_address::in_rank(static_cast<u32>(x.a), static_cast<u32>(x.b));
  };
  d.assign(d.compute_by_lane(work, d.type(), inputs));
}

void get_rank(Decoder& d) {
  d.space();
  d.assign(d.operand(0), rank_of_address(d, d.in(1)), types::u32);
}

}  // namespace

Window window_for(Space space) {
  if (space == Space::shared || space == Space::cluster) return Window::shared;
  return space == Space::local ? Window::local : Window::global;
}

Slot packed(Decoder& decoder, const Slots& parts, unsigned bits) {
  if (parts.size() == 1) return parts[0];
  Slots pairs;
  for (std::size_t i = 0; i < parts.size(); i += 2) {
    const Pure work = bits == 32 ? lanewise<u64, u32, u32>([](u64 low, u64 high) { return low | high << 32; })
                      : bits == 16
                          ? alike<u32, 2>(joined_halves)
                          : alike<u32, 2>([](u32 low, u32 high) { return (low & 0xFF) | high << 8; });
    if (bits > 32) throw Lacking{};
    pairs.push_back(decoder.compute(work, types::b32.with_bits(2 * bits), {parts[i], parts.at(i + 1)}));
  }
  return packed(decoder, pairs, 2 * bits);
}

Slot part_of(Decoder& decoder, Slot whole, unsigned place, unsigned bits) {
  const bool is_wide = whole.width == Slot::Width::wide;
  if (place == 0 && is_wide == (bits == 64)) return whole;
  return decoder.compute(is_wide ? lanewise<u32, u64, u64>(shifted_right) : alike<u32, 2>(shifted_right),
                         types::b32,
                         {whole, decoder.constant(u64{place} * bits, is_wide ? types::b64 : types::b32)});
}

Opcodes move_opcodes() {
  return {{"mov", move},
          {"cvta", convert_address},
          {"isspacep", is_in_space},
          {"mapa", map_to_rank},
          {"getctarank", get_rank}};
}

}  // namespace conformance::ptx
