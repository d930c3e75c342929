// Integer arithmetic.
#include <algorithm>

#include "ptx/instructions/common_work.hpp"
#include "ptx/instructions/opcodes.hpp"

namespace conformance::ptx {
namespace {

s128 first(const Lane& x) { return number_in(x.a, x.type); }
s128 second(const Lane& x) { return number_in(x.b, x.type); }

Slots extended_inputs(Decoder& d, std::size_t count, Type type) {
  Slots slots = d.inputs(count, type);
  for (Slot& slot : slots) slot = d.extended(slot, type);
  return slots;
}

/// For the types with two 16-bit elements too.
Slot for_each_element(Decoder& d, Pure work) {
  const Type element = d.type().element();
  const Slots whole = d.inputs(2, d.type());
  Slots parts;
  for (unsigned i = 0; i < d.type().count; ++i)
    parts.push_back(d.compute(work, element,
                              {d.extended(part_of(d, whole[0], i, element.bits), element),
                               d.extended(part_of(d, whole[1], i, element.bits), element)}));
  return packed(d, parts, element.bits);
}

/// Adds or subtracts with the flag that .cc sets. After a subtraction the hardware's flag says that nothing
/// was borrowed.
void add_with_carry(Decoder& d, Slot a, Slot b, bool subtracts, bool takes_carry) {
  static constexpr auto total = [](const Lane& x) {
    return u128{x.a & low_bits(x.type.bits)} + ((x.mode != 0 ? ~x.b : x.b) & low_bits(x.type.bits)) + x.c;
  };
  const Slots inputs{a, b, takes_carry ? d.carry() : d.constant(subtracts ? 1 : 0)};
  const Slot sum = d.compute_by_lane([](const Lane& x) { return static_cast<u64>(total(x)); }, d.type(),
                                     inputs, subtracts ? 1 : 0);
  if (d.has("cc"))
    d.copy(d.compute_by_lane([](const Lane& x) { return static_cast<u64>(total(x) >> x.type.bits); },
                             types::b32, inputs, subtracts ? 1 : 0),
           d.carry());
  d.assign(sum);
}

void add_or_subtract(Decoder& d) {
  const bool subtracts = d.name().starts_with("sub");
  if (d.name().ends_with('c') || d.sees("cc"))
    return add_with_carry(d, d.in(1), d.in(2), subtracts, d.name().ends_with('c'));
  if (d.has("sat")) {
    return d.assign(d.compute_by_lane(
        [](const Lane& x) { return saturated(first(x) + (x.mode != 0 ? -second(x) : second(x)), x.type); },
        d.type(), d.inputs(2, d.type()), subtracts ? 1 : 0));
  }
  const Pure work = subtracts ? by_width<2>(d.type(), std::minus{}) : by_width<2>(d.type(), std::plus{});
  d.assign(d.type().count > 1 ? for_each_element(d, work) : d.compute(work, d.type(), d.inputs(2, d.type())));
}

enum Half : u32 { low, high, wide };

Slot product(Decoder& d, u32 half) {
  const Type type = d.type();
  if (d.name().ends_with("24")) {
    return d.compute_by_lane(
        [](const Lane& x) {
          return static_cast<u64>(
              number_in(x.a, x.type.with_bits(24)) * number_in(x.b, x.type.with_bits(24)) >> x.mode);
        },
        type, d.inputs(2, type), half == high ? 16 : 0);
  }
  if (half == low) return d.compute(by_width<2>(type, std::multiplies{}), type, d.inputs(2, type));
  if (type.bits == 32 && half == wide) {
    return d.compute(
        type.is_signed() ? lanewise<s64, s32, s32>(wide_product) : lanewise<u64, u32, u32>(wide_product),
        types::b64, d.inputs(2, type));
  }
  if (type.bits == 32) {
    return d.compute(type.is_signed() ? alike<s32, 2>([](s64 a, s64 b) { return a * b >> 32; })
                                      : alike<u32, 2>([](u64 a, u64 b) { return a * b >> 32; }),
                     type, d.inputs(2, type));
  }
  if (type.bits == 64) {
    return d.compute(type.is_signed() ? alike<s64, 2>([](s128 a, s128 b) { return a * b >> 64; })
                                      : alike<u64, 2>([](u128 a, u128 b) { return a * b >> 64; }),
                     type, d.inputs(2, type));
  }
  const Slot whole = d.compute(alike<u32, 2>(std::multiplies{}), type, extended_inputs(d, 2, type));
  return half == wide ? whole : part_of(d, whole, 1, 16);
}

void multiply(Decoder& d) { d.assign(product(d, d.required({"lo", "hi", "wide"}))); }

void multiply_and_add(Decoder& d) {
  const u32 half = d.required({"lo", "hi", "wide"});
  const Type type = half == wide ? d.type().with_bits(2U * d.type().bits) : d.type();
  if (d.name() == "madc" || d.sees("cc"))
    return add_with_carry(d, product(d, half), d.in(3), false, d.name() == "madc");
  if (d.name() == "mad" && half == low)
    return d.assign(d.compute(by_width<3>(type, product_plus), type, d.inputs(3, type)));
  d.assign(d.compute(by_width<2>(type, std::plus{}), type, {product(d, half), d.in(3, type)}));
}

template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) return static_cast<T>(-a);
  // The processor's division of 64 bits is several times slower.
  if (sizeof(T) == 8 && (static_cast<u64>(a) | static_cast<u64>(b)) >> 32 == 0)
    return static_cast<T>(static_cast<u32>(a) / static_cast<u32>(b));
  return a / b;
}

void divide(Decoder& d) {
  const Pure work = by_sign(d.type(), [&]<class T>(T) {
    return d.name() == "div" ? alike<T, 2>([](T a, T b) { return quotient(a, b); })
                             : alike<T, 2>([](T a, T b) { return a - quotient(a, b) * b; });
  });
  d.assign(d.compute(work, d.type(), extended_inputs(d, 2, d.type())));
}

void least_or_greatest(Decoder& d) {
  const auto pick = [&](bool is_least) {
    return by_sign(d.type(), [&]<class T>(T) {
      return is_least ? alike<T, 2>([](T a, T b) { return a < b ? a : b; })
                      : alike<T, 2>([](T a, T b) { return a < b ? b : a; });
    });
  };
  const Slot value = for_each_element(d, pick(d.name() == "min"));
  if (!d.type().is_signed() || !d.has("relu")) return d.assign(value);
  const Pure of_pair = alike<u32, 1>([](u32 a) { return a & ~((a >> 15 & 0x10001) * 0xFFFF); });
  d.assign(d.type().count == 2 ? d.compute(of_pair, d.type(), {value})
                               : d.compute(pick(false), d.type(), {value, d.constant(0, d.type())}));
}

void dot_product(Decoder& d) {
  // The place of the first byte of the second operand.
  const u32 start = d.name() == "dp2a" ? 2 * d.required({"lo", "hi"}) : 0;
  const Scalar work = [](const Lane& x) {
    const auto bits = static_cast<unsigned>(x.d);
    u64 sum = x.c;
    for (unsigned i = 0; i < 32 / bits; ++i)
      sum += static_cast<u64>(number_in(x.a >> bits * i, x.type.with_bits(bits)) *
                              number_in(x.b >> 8 * (x.mode + i), x.source_type.with_bits(8)));
    return sum;
  };
  d.assign(d.compute_by_lane(work, d.type(),
                             {d.in(1), d.in(2), d.in(3), d.constant(d.name() == "dp2a" ? 16 : 8)}, start));
}

void absolute(Decoder& d) {
  const Pure work =
      by_sign(d.type(), []<class T>(T) { return alike<T, 1>([](T a) { return a < T{1} ? -a : a; }); });
  d.assign(d.compute(work, d.type(), extended_inputs(d, 1, d.type())));
}

void add_distance(Decoder& d) {
  d.assign(d.compute_by_lane(
      [](const Lane& x) {
        return x.c + static_cast<u64>(std::max(first(x) - second(x), second(x) - first(x)));
      },
      d.type(), d.inputs(3, d.type())));
}

}  // namespace

Opcodes integer_opcodes() {
  return {{"add", add_or_subtract},
          {"addc", add_or_subtract},
          {"sub", add_or_subtract},
          {"subc", add_or_subtract},
          {"mul", multiply},
          {"mul24", multiply},
          {"mad", multiply_and_add},
          {"madc", multiply_and_add},
          {"mad24", multiply_and_add},
          {"div", divide},
          {"rem", divide},
          {"min", least_or_greatest},
          {"max", least_or_greatest},
          {"dp4a", dot_product},
          {"dp2a", dot_product},
          {"abs", absolute},
          {"sad", add_distance},
          {"neg", [](Decoder& d) {
             d.assign(d.compute(by_width<1>(d.type(), std::negate{}), d.type(), {d.in(1)}));
           }}};
}

}  // namespace conformance::ptx
