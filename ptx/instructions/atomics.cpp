// Atomics, fences, and the barriers that live in shared memory.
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
    of_lane.is_dense = false;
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

Scalar read_operation(Decoder& d) {
  if (d.type().is_real()) {
    d.required({"add"});
    return add_reals;
  }
  static constexpr std::array<Scalar, 10> works{
      [](const Lane& x) { return x.a + x.b; },
      [](const Lane& x) { return x.a & x.b; },
      [](const Lane& x) { return x.a | x.b; },
      [](const Lane& x) { return x.a ^ x.b; },
      [](const Lane& x) { return x.b; },
      [](const Lane& x) { return number_in(x.a, x.type) == number_in(x.b, x.type) ? x.c : x.a; },
      [](const Lane& x) { return number_in(x.a, x.type) < number_in(x.b, x.type) ? x.a : x.b; },
      [](const Lane& x) { return number_in(x.a, x.type) > number_in(x.b, x.type) ? x.a : x.b; },
      [](const Lane& x) { return x.a >= x.b ? 0 : x.a + 1; },
      [](const Lane& x) { return x.a == 0 || x.a > x.b ? x.b : x.a - 1; }};
  return works[d.required({"add", "and", "or", "xor", "exch", "cas", "min", "max", "inc", "dec"})];
}

void atomic(Decoder& d) {
  const std::size_t place = d.name() == "atom" ? 1 : 0;
  const bool swaps = d.sees("cas");
  const Stamp::Kind kind = swaps ? Stamp::compare_and_swap : d.sees("exch") ? Stamp::exchange : Stamp::atomic;
  d.ignore({"noftz", "L2::cache_hint", "v2", "v4", "v8"});
  const Scalar work = read_operation(d);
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

void fence(Decoder& d) {
  d.ignore({"sc", "acq_rel", "acquire", "release"});
  d.kernel().has_system_fence |= d.sees("sys");
  if (!d.has("proxy")) return emit_fence(d, d.required({"cta", "gl", "gpu", "sys"}) != 0);
  d.ignore_all();
}

/// The 64 bits of an mbarrier, which PTX leaves opaque.
struct Phase {
  u64 pending : 24;
  u64 expected : 24;
  u64 number : 16;
};

/// Of b threads, of which c will not come again.
u64 after_arrival(const Lane& x) {
  auto phase = std::bit_cast<Phase>(x.a);
  phase.expected -= x.c;
  phase.pending -= x.b;
  return std::bit_cast<u64>(phase.pending != 0 ? phase
                                               : Phase{phase.expected, phase.expected, phase.number + 1U});
}

Slot emit_arrival(Decoder& d, std::size_t place, Slot count, bool drops) {
  emit_fence(d, false);
  return emit_modify(d, d.address(place, d.space()), types::b64, after_arrival,
                     {count, drops ? count : d.constant(0)},
                     {.kind = Stamp::atomic, .reaches_device = false, .observes = false});
}

void memory_barrier(Decoder& d) {
  enum : u32 { init, invalidate, arrive, arrive_and_drop, test, try_wait };
  d.ignore({"release", "acquire", "relaxed", "cta", "noComplete"});
  const u32 action = d.required({"init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait"});
  if (action == init) {
    const Slot state = d.compute_by_lane([](const Lane& x) { return std::bit_cast<u64>(Phase{x.a, x.a, 0}); },
                                         types::b64, {d.in(1, types::u32)});
    emit_store(d, d.address(0, d.space()), types::b64, {state});
  } else if (action == invalidate) {
    d.space();
  } else if (action == arrive || action == arrive_and_drop) {
    d.assign(emit_arrival(d, 1, d.operand_count() > 2 ? d.in(2, types::u32) : d.constant(1),
                          action == arrive_and_drop));
  } else {
    const bool by_parity = d.has("parity");
    emit_load(d, d.address(1, d.space()), types::b64).strength = {Stamp::atomic, false};
    const Slot state = d.last().out.emplace_back(d.temporary(types::b64));
    const Scalar has_ended = [](const Lane& x) -> u64 {
      return (std::bit_cast<Phase>(x.a).number ^ (x.mode != 0 ? x.b : std::bit_cast<Phase>(x.b).number)) & 1;
    };
    d.assign(d.compute_by_lane(has_ended, types::pred, {state, d.in(2, by_parity ? types::u32 : types::b64)},
                               by_parity ? 1 : 0));
  }
}

}  // namespace

void emit_fence(Decoder& decoder, bool reaches_device) {
  decoder
      .effect([](const Instruction& instruction, Warp& warp, Mask lanes) {
        warp.block.watchers.tell(Topic::order, &Watcher::fence, warp, lanes, instruction.mode != 0);
      })
      .mode = reaches_device ? 1 : 0;
  decoder.kernel().has_device_fence |= reaches_device;
}

Strength read_strength(Decoder& decoder, Stamp::Kind unless_given) {
  decoder.ignore({"weak", "mmio"});
  const bool reaches_host = decoder.sees("sys") || decoder.sees("volatile");
  const bool reaches_device = decoder.one_of({"cta", "gpu", "sys"}) != 0U;
  const std::optional<u32> order = decoder.one_of({"volatile", "relaxed", "acquire", "release", "acq_rel"});
  if (order >= 3U) emit_fence(decoder, reaches_device);
  decoder.kernel().has_system_fence |= order >= 3U && reaches_host;
  const Stamp::Kind strength = !order ? unless_given : order == 0U ? Stamp::is_volatile : Stamp::atomic;
  if (strength != Stamp::plain && !decoder.sees("shared") && !decoder.sees("shared::cta"))
    decoder.kernel().communicates = true;
  return {.kind = strength, .reaches_device = reaches_device, .reaches_host = reaches_host};
}

void decode_arrival_of_copies(Decoder& decoder) {
  decoder.required({"arrive"});
  emit_await_copies(decoder);
  // Without .noinc it adds one to those pending, and takes it off again.
  emit_arrival(decoder, 0, decoder.constant(decoder.has("noinc") ? 1 : 0), false);
}

Opcodes atomic_opcodes() {
  return {
      {"atom", atomic}, {"red", atomic}, {"fence", fence}, {"membar", fence}, {"mbarrier", memory_barrier}};
}

}  // namespace conformance::ptx
