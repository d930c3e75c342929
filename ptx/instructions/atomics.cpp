// Atomics and reductions.
#include "ptx/instructions/floats.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/transfer.hpp"

namespace conformance::ptx {
namespace {

/// The instruction's scalar gives the new value from the old one and its operands. Its mode says "in global
/// memory".
void modify(const Instruction& instruction, Warp& warp, Mask lanes) {
  const Access access{instruction, warp, instruction.space, instruction.type.bytes(), Use::update};
  u64 seen = 0;
  access.for_each_area(instruction.in[0], instruction.immediate, lanes, [&](const Reach& reach) {
    Area& area = *reach.area;
    begin_read(access, reach);
    // Lanes may share a place, so each takes its turn.
    Reach of_lane = reach;
    of_lane.pattern = Pattern::scattered;
    Stored stored;
    stored.has_differences = warp.has_twin;
    for_each_lane(reach.lanes, [&](unsigned lane) {
      const u64 offset = reach.offsets[lane];
      const auto apply = [&](Frame frame, u64 old) {
        const u64 result = instruction.scalar({old,
                                               frame.get(instruction.in[1], lane),
                                               frame.get(instruction.in.back(), lane),
                                               0,
                                               instruction.type,
                                               {},
                                               area.window == Window::global ? 1U : 0U});
        frame.set(instruction.out[0], lane, old);
        return result;
      };
      u64 old = 0;
      u64 difference = 0;
      std::memcpy(&old, area.data + offset, access.bytes);
      if (!area.difference.empty()) std::memcpy(&difference, &area.difference[offset], access.bytes);
      const u64 value = apply(warp.frame, old);
      difference = warp.has_twin ? value ^ apply(warp.twin, old ^ difference) : 0;
      std::memcpy(&stored.values[std::size_t{lane} * access.bytes], &value, access.bytes);
      std::memcpy(&stored.differences[std::size_t{lane} * access.bytes], &difference, access.bytes);
      of_lane.lanes = 1U << lane;
      write(access, of_lane, stored);
      seen = seen * 31 + old + offset;
    });
    end_access(access, reach);
  });
  warp.note_poll(instruction, seen);
}

Slot emit_modify(Decoder& d, Decoder::Address address, Type type, Scalar work, const Slots& operands,
                 Strength strength) {
  Instruction& instruction = emit_access(d, modify, address, operands);
  instruction.strength = strength;
  instruction.type = type;
  instruction.scalar = work;
  return instruction.out.emplace_back(d.temporary(type));
}

u64 add_reals(const Lane& x) {
  if (x.type.bits == 64) {
    const auto [a, b] = std::pair{std::bit_cast<double>(x.a), std::bit_cast<double>(x.b)};
    // The adder of global memory passes on the operand's NaN first, and leaves a signalling one as it is.
    if (x.mode != 0) return std::isnan(b) ? x.b : std::isnan(a) ? x.a : bits_of(a + b);
    return std::isnan(a) ? x.a | u64{1} << 51 : bits_of(a + b);
  }
  const auto a = static_cast<u32>(x.a);
  const auto b = static_cast<u32>(x.b);
  // The adder of global memory flushes float32.
  if (x.type.bits == 32)
    return bits_of(canonical(x.mode != 0 ? flushed(flushed(float_of(a)) + flushed(float_of(b)))
                                         : float_of(a) + float_of(b)));
  const auto half = [&](unsigned shift) {
    return x.type.element() == types::f16
               ? to_float16(fma_to_odd(from_float16(a >> shift), 1, from_float16(b >> shift)))
               : to_bfloat16(fma_to_odd(from_bfloat16(a >> shift), 1, from_bfloat16(b >> shift)));
  };
  return half(0) | half(16) << 16;
}

/// A NaN loses against any number, and -0 is less than 0.
template <bool WantsLarger>
u64 choose_halves(const Lane& x) {
  const auto half = [&](unsigned shift) -> u64 {
    const u32 a = x.a >> shift & 0xFFFF;
    const u32 b = x.b >> shift & 0xFFFF;
    const auto is_nan = [&](u32 bits) {
      return std::isnan(x.type.element() == types::f16 ? from_float16(bits) : from_bfloat16(bits));
    };
    const auto rank = [](u32 bits) { return bits < 0x8000 ? bits + 0x8000 : 0xFFFF - bits; };
    if (is_nan(a) || is_nan(b)) return !is_nan(a) ? a : !is_nan(b) ? b : half_nan;
    return (rank(a) > rank(b)) == WantsLarger ? a : b;
  };
  return half(0) | half(16) << 16;
}

void atomic(Decoder& d) {
  const std::size_t place = d.name() == "atom" ? 1 : 0;
  const bool swaps = d.sees("cas");
  const Stamp::Kind kind = swaps ? Stamp::compare_and_swap : d.sees("exch") ? Stamp::exchange : Stamp::atomic;
  d.ignore({"noftz", "L2::cache_hint", "v2", "v4", "v8"});
  const Scalar work = operation_on(read_operation(d), d.type());
  if (work == nullptr) throw Lacking{};
  Strength strength = read_strength(d, Stamp::atomic);
  strength.kind = kind;
  strength.observes = d.name() == "atom";
  Decoder::Address address = d.address(place, d.space());
  if (const auto count = static_cast<unsigned>(d.items(place + 1).size()); count > 1)
    emit_alignment_check(d, address.base, address.offset, count * d.type().bytes(), "an atomic's address");
  Slots olds;
  for (const Operand& value : d.items(place + 1)) {
    Slots operands{d.in(value, d.type())};
    if (swaps) operands.push_back(d.in(place + 2));
    olds.push_back(emit_modify(d, address, d.type(), work, operands, strength));
    address.offset += d.type().bytes();
  }
  for (std::size_t i = 0; place == 1 && i < d.items(0).size(); ++i)
    d.assign(d.items(0)[i], olds.at(i), d.type());
}

}  // namespace

u32 read_operation(Decoder& decoder) {
  return decoder.required({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
}

Scalar operation_on(u32 operation, Type type) {
  static constexpr std::array<Scalar, 3> of_reals{add_reals, choose_halves<false>, choose_halves<true>};
  if (type.is_real())
    return operation < (type.bits == 16 ? of_reals.size() : 1) ? of_reals[operation] : nullptr;
  static constexpr std::array<Scalar, 10> works{
      [](const Lane& x) { return x.a + x.b; },
      [](const Lane& x) { return number_in(x.a, x.type) < number_in(x.b, x.type) ? x.a : x.b; },
      [](const Lane& x) { return number_in(x.a, x.type) > number_in(x.b, x.type) ? x.a : x.b; },
      [](const Lane& x) { return x.a & x.b; },
      [](const Lane& x) { return x.a | x.b; },
      [](const Lane& x) { return x.a ^ x.b; },
      [](const Lane& x) { return x.b; },
      [](const Lane& x) { return number_in(x.a, x.type) == number_in(x.b, x.type) ? x.c : x.a; },
      [](const Lane& x) { return x.a >= x.b ? 0 : x.a + 1; },
      [](const Lane& x) { return x.a == 0 || x.a > x.b ? x.b : x.a - 1; }};
  return works[operation];
}

Opcodes atomic_opcodes() { return {{"atom", atomic}, {"red", atomic}}; }

}  // namespace conformance::ptx
