// Comparing and selecting.
#include "ptx/instructions/common_work.hpp"
#include "ptx/instructions/elements.hpp"
#include "ptx/instructions/floats.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/instructions/rounding.hpp"

namespace conformance::ptx {
namespace {

/// Every comparison is one of a few, with its operands swapped or its result flipped.
struct Test {
  enum Base : std::uint8_t { equal, less, at_most, less_or_greater, unordered };
  Base base;
  bool swaps = false;
  bool flips = false;
};

Test read_test(Decoder& d, Type type) {
  using enum Test::Base;
  if (!type.is_real()) {
    constexpr std::array<Test, 6> tests{
        {{equal}, {equal, false, true}, {less}, {less, true, true}, {less, true}, {less, false, true}}};
    const u32 place = d.required({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
    return tests[place < tests.size() ? place : place - 4];
  }
  constexpr std::array<Test, 14> tests{{{equal},
                                        {less_or_greater},
                                        {less},
                                        {at_most},
                                        {less, true},
                                        {at_most, true},
                                        {less_or_greater, false, true},
                                        {equal, false, true},
                                        {at_most, true, true},
                                        {less, true, true},
                                        {at_most, false, true},
                                        {less, false, true},
                                        {unordered, false, true},
                                        {unordered}}};
  return tests[d.required(
      {"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"})];
}

template <class T>
Pure work_of(Test::Base base) {
  if constexpr (std::is_floating_point_v<T>) {
    if (base == Test::at_most) return lanewise<bool, T, T>(std::less_equal{});
    if (base == Test::less_or_greater)
      return lanewise<bool, T, T>([](T a, T b) { return std::islessgreater(a, b); });
    if (base == Test::unordered) return lanewise<bool, T, T>([](T a, T b) { return std::isunordered(a, b); });
  }
  return base == Test::equal ? lanewise<bool, T, T>(std::equal_to{}) : lanewise<bool, T, T>(std::less{});
}

Slot compared(Decoder& d, Test test, Type type, Slots inputs, unsigned element, bool flushes) {
  for (Slot& input : inputs)
    input = type.is_real() ? widened(d, input, type, element, flushes) : d.extended(input, type);
  if (test.swaps) std::swap(inputs[0], inputs[1]);
  const Pure work = !type.is_real()   ? by_sign(type, [&]<class T>(T) { return work_of<T>(test.base); })
                    : type.bits == 64 ? work_of<double>(test.base)
                                      : work_of<float>(test.base);
  return d.compute(work, types::pred, inputs, test.flips ? all_lanes : 0);
}

/// One for each element. A single element gives its opposite too, if that is wanted.
Slots predicates(Decoder& d, Type type, std::size_t wanted) {
  const Test test = read_test(d, type);
  const bool flushes = d.has("ftz");
  Slots results;
  for (unsigned element = 0; element < type.count; ++element)
    results.push_back(compared(d, test, type, d.inputs(2, type), element, flushes));
  if (results.size() < wanted) results.push_back(d.negated(results[0]));
  constexpr std::array logics{"and", "or", "xor"};
  if (const std::optional<u32> logic = d.one_of({logics[0], logics[1], logics[2]})) {
    for (Slot& result : results)
      result = combined(d, logics[*logic], types::pred, result, d.in(3, types::pred));
  }
  return results;
}

Slot selected(Decoder& d, Type type, Slot if_true, Slot otherwise, Slot predicate) {
  return d.compute(
      type.bytes() > 4 ? lanewise<u64, u64, u64, bool>(picked) : lanewise<u32, u32, u32, bool>(picked), type,
      {if_true, otherwise, predicate});
}

void set_predicates(Decoder& d) {
  const std::span<const Operand> results = d.items(0);
  const Slots values = predicates(d, d.type(), results.size());
  for (std::size_t i = 0; i < results.size(); ++i) d.assign(results[i], values.at(i), types::pred);
}

void set_value(Decoder& d) {
  const u64 truth =
      d.type().is_real() ? to_real(1, d.type().element(), Direction::nearest_even, false) : low_bits(32);
  Slots parts = predicates(d, d.type(1), 1);
  for (Slot& part : parts) part = selected(d, types::b32, d.constant(truth), d.constant(0), part);
  d.assign(packed(d, parts, 16));
}

void select_by_sign(Decoder& d) {
  const Type type = d.type(1);
  const Test not_negative = type.is_real() ? Test{Test::at_most, true} : Test{Test::less, false, true};
  d.assign(selected(d, d.type(), d.in(1), d.in(2),
                    compared(d, not_negative, type, {d.in(3, type), d.constant(0)}, 0, d.has("ftz"))));
}

void test_class(Decoder& d) {
  const Scalar work = [](const Lane& x) -> u64 {
    const int kind = x.type.bits == 64 ? std::fpclassify(std::bit_cast<double>(x.a))
                                       : std::fpclassify(float_of(static_cast<u32>(x.a)));
    return std::array{
               kind != FP_NAN && kind != FP_INFINITE, kind == FP_INFINITE, kind != FP_NAN, kind == FP_NAN,
               kind == FP_NORMAL || kind == FP_ZERO,  kind == FP_SUBNORMAL}[x.mode]
               ? 1
               : 0;
  };
  d.assign(
      d.compute_by_lane(work, types::pred, {d.in(1)},
                        d.required({"finite", "infinite", "number", "notanumber", "normal", "subnormal"})));
}

}  // namespace

Opcodes comparison_opcodes() {
  return {
      {"setp", set_predicates},
      {"set", set_value},
      {"slct", select_by_sign},
      {"testp", test_class},
      {"selp", [](Decoder& d) { d.assign(selected(d, d.type(), d.in(1), d.in(2), d.in(3, types::pred))); }}};
}

}  // namespace conformance::ptx
