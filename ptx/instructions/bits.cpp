// Logic, shifts and fields of bits.
#include "ptx/instructions/common_work.hpp"
#include "ptx/instructions/opcodes.hpp"

namespace conformance::ptx {
namespace {

template <class Function>
Pure logic_of(Type type) {
  return type.is_predicate() ? on_predicates<Function> : by_width<2>(type, Function{});
}

void logic(Decoder& d) { d.assign(combined(d, d.name(), d.type(), d.in(1), d.in(2))); }

void invert(Decoder& d) { d.assign(combined(d, "xor", d.type(), d.in(1), d.constant(~u64{0}, d.type()))); }

void by_truth_table(Decoder& d) {
  const Pure work = lanewise<u32, u32, u32, u32, u32>([](u32 a, u32 b, u32 c, u32 table) {
    const auto pick = [](u32 bits, u32 if_set, u32 otherwise) {
      return (bits & if_set) | (~bits & otherwise);
    };
    const auto by_c = [&](unsigned row) { return pick(c, -(table >> (row + 1) & 1), -(table >> row & 1)); };
    return pick(a, pick(b, by_c(6), by_c(4)), pick(b, by_c(2), by_c(0)));
  });
  d.assign(d.compute(work, d.type(), d.inputs(4, d.type())));
}

void shift(Decoder& d) {
  const Type type = d.type();
  const Pure work = d.name() == "shl" ? by_width<2>(type, shifted_left) : by_sign(type, []<class T>(T) {
    return lanewise<T, T, std::make_unsigned_t<T>>(shifted_right);
  });
  // The count is 32 bits wide, whatever its register.
  const Slot count = d.operand(2).kind == Operand::Kind::integer
                         ? d.constant(d.operand(2).value & low_bits(32), type)
                         : d.extended(d.in(2, types::u32), types::u32, type);
  d.assign(d.compute(work, type, {d.name() == "shl" ? d.in(1) : d.extended(d.in(1), type), count}));
}

/// A count above 32 is 32 with .clamp, and loses its upper bits with .wrap.
unsigned count_in(u64 count, bool wraps) {
  return static_cast<unsigned>(wraps ? count & 31 : std::min<u64>(count, 32));
}

void funnel_shift(Decoder& d) {
  const Scalar work =
      d.required({"l", "r"}) == 0
          ? +[](const Lane& x) { return (x.b << 32 | x.a) << count_in(x.c, x.mode != 0) >> 32; }
          : +[](const Lane& x) { return (x.b << 32 | x.a) >> count_in(x.c, x.mode != 0); };
  d.assign(d.compute_by_lane(work, d.type(), d.inputs(3, d.type()), d.required({"clamp", "wrap"})));
}

void permute(Decoder& d) {
  // Each mode's selectors for the four values of the last operand's two low bits.
  constexpr std::array<u64, 6> selectors{0x6543'5432'4321'3210, 0x0123'7012'6701'5670, 0x3333'2222'1111'0000,
                                         0x3333'3222'3211'3210, 0x3210'2210'1110'0000, 0x3232'1010'3232'1010};
  Slots inputs = d.inputs(3, d.type());
  if (const std::optional<u32> mode = d.one_of({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"}))
    inputs[2] = d.compute_by_lane([](const Lane& x) { return x.a >> 16 * (x.b & 3); }, d.type(),
                                  {d.constant(selectors[*mode], types::b64), inputs[2]});
  const Pure work = alike<u32, 3>([](u32 a, u32 b, u32 selector) {
    const auto byte = [&](unsigned i) {
      const u32 nibble = selector >> 4 * i;
      const u32 value = ((nibble & 4) != 0 ? b : a) >> 8 * (nibble & 3) & 0xFF;
      return ((nibble & 8) != 0 ? -(value >> 7) & 0xFF : value) << 8 * i;
    };
    return byte(0) | byte(1) | byte(2) | byte(3);
  });
  d.assign(d.compute(work, d.type(), inputs));
}

/// Of 32 bits, only a position's and a length's low byte counts.
unsigned field_number(u64 given, Type type) {
  return static_cast<unsigned>(type.bits == 32 ? given & 0xFF : std::min<u64>(given, 255));
}

void extract_field(Decoder& d) {
  const Slots inputs{d.in(1), d.in(2, types::u32), d.in(3, types::u32)};
  const auto is_small = [&](std::size_t place) {
    return d.operand(place).kind == Operand::Kind::integer && d.operand(place).value < 32;
  };
  if (d.type() == types::u32 && is_small(2) && is_small(3))
    return d.assign(combined(d, "and", d.type(),
                             d.compute(alike<u32, 2>(shifted_right), d.type(), {inputs[0], inputs[1]}),
                             d.constant(low_bits(static_cast<unsigned>(d.operand(3).value)))));
  const Scalar work = [](const Lane& x) -> u64 {
    const unsigned length = std::min<unsigned>(field_number(x.c, x.type), x.type.bits);
    const auto moved = static_cast<u64>(number_in(x.a, x.type) >> std::min(field_number(x.b, x.type), 64U));
    return length == 0 ? 0 : static_cast<u64>(number_in(moved, x.type.with_bits(length)));
  };
  d.assign(d.compute_by_lane(work, d.type(), inputs));
}

void insert_field(Decoder& d) {
  const Scalar work = [](const Lane& x) {
    const unsigned start = field_number(x.c, x.type);
    if (start >= 64) return x.b;
    const u64 field = low_bits(field_number(x.d, x.type)) << start;
    return (x.b & ~field) | (x.a << start & field);
  };
  d.assign(d.compute_by_lane(work, d.type(), {d.in(1), d.in(2), d.in(3, types::u32), d.in(4, types::u32)}));
}

u64 highest_bit(const Lane& x) {
  const s128 number = number_in(x.a, x.type);
  const auto width = static_cast<u64>(std::bit_width(static_cast<u64>(number < 0 ? ~number : number)));
  return width == 0 ? ~u64{0} : x.mode != 0 ? x.type.bits - width : width - 1;
}

u64 reversed(const Lane& x) {
  u64 bits = 0;
  for (unsigned i = 0; i < x.type.bits; ++i) bits = bits << 1 | (x.a >> i & 1);
  return bits;
}

u64 nth_set_bit(const Lane& x) {
  const auto offset = static_cast<s32>(x.c);
  s32 left = offset == 0 ? 1 : std::abs(offset);
  for (u64 place = x.b; place < 32; place += offset > 0 ? 1 : ~u64{0}) {
    if ((x.a >> place & 1) != 0 && --left == 0) return place;
    if (offset == 0) break;
  }
  return ~u64{0};
}

u64 extended_from(const Lane& x) {
  const unsigned bits = count_in(x.b, x.mode != 0);
  return bits == 0 ? 0 : static_cast<u64>(number_in(x.a, x.type.with_bits(bits)));
}

void count(Decoder& d, Scalar work, u32 mode = 0) {
  d.assign(d.operand(0), d.compute_by_lane(work, types::u32, {d.in(1)}, mode), types::u32);
}
void by_lane(Decoder& d, Scalar work, std::size_t arity, u32 mode = 0) {
  d.assign(d.compute_by_lane(work, d.type(), d.inputs(arity, d.type()), mode));
}

}  // namespace

Slot combined(Decoder& decoder, std::string_view logic, Type type, Slot a, Slot b) {
  return decoder.compute(logic == "and"  ? logic_of<std::bit_and<>>(type)
                         : logic == "or" ? logic_of<std::bit_or<>>(type)
                                         : logic_of<std::bit_xor<>>(type),
                         type, {a, b});
}

Opcodes bit_opcodes() {
  return {
      {"and", logic},
      {"or", logic},
      {"xor", logic},
      {"not", invert},
      {"lop3", by_truth_table},
      {"shl", shift},
      {"shr", shift},
      {"shf", funnel_shift},
      {"prmt", permute},
      {"bfe", extract_field},
      {"bfi", insert_field},
      {"cnot",
       [](Decoder& d) {
         by_lane(d, [](const Lane& x) -> u64 { return number_in(x.a, x.type) == 0 ? 1 : 0; }, 1);
       }},
      {"popc",
       [](Decoder& d) { count(d, [](const Lane& x) { return static_cast<u64>(std::popcount(x.a)); }); }},
      {"clz",
       [](Decoder& d) {
         count(d, [](const Lane& x) { return x.type.bits - static_cast<u64>(std::bit_width(x.a)); });
       }},
      {"bfind", [](Decoder& d) { count(d, highest_bit, d.has("shiftamt") ? 1 : 0); }},
      {"brev", [](Decoder& d) { by_lane(d, reversed, 1); }},
      {"fns", [](Decoder& d) { by_lane(d, nth_set_bit, 3); }},
      {"szext", [](Decoder& d) { by_lane(d, extended_from, 2, d.required({"clamp", "wrap"})); }},
      {"bmsk", [](Decoder& d) {
         by_lane(
             d,
             [](const Lane& x) { return low_bits(count_in(x.b, x.mode != 0)) << count_in(x.a, x.mode != 0); },
             2, d.required({"clamp", "wrap"}));
       }}};
}

}  // namespace conformance::ptx
