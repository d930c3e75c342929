// Floating-point arithmetic whose results IEEE 754 fixes.
#include "ptx/instructions/common_work.hpp"
#include "ptx/instructions/elements.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/instructions/rounding.hpp"

namespace conformance::ptx {
namespace {

/// Of several NaNs, the last operand's is passed on.
template <class... Doubles>
double with_nan_of(double result, Doubles... inputs) {
  double nan = result;
  ((nan = std::isnan(inputs) ? inputs : nan), ...);
  return std::isnan(result) ? std::bit_cast<double>(bits_of(nan) | u64{1} << 51) : result;
}

/// Code built with fast math flushes everywhere, so that is worth an instruction of its own.
template <unsigned Arity, class Function>
Pure of_real(Type type, bool flushes, Function /*captures_nothing*/) {
  if (type == types::f64)
    return alike<double, Arity>([](auto... inputs) { return with_nan_of(Function{}(inputs...), inputs...); });
  if (flushes)
    return alike<float, Arity>(
        [](auto... inputs) { return flushed(canonical(Function{}(flushed(inputs)...))); });
  return alike<float, Arity>(Canonical<Function>{});
}

/// For a product or quotient. It is flushed also if only the coarser rounding of subnormals would make it
/// normal.
template <unsigned Arity, class Function>
Pure of_product(Type type, bool flushes, Function function) {
  if (!flushes) return of_real<Arity>(type, false, function);
  return of_real<Arity>(types::f32, true, []<class Real>(Real a, Real b, auto... addend) {
    const Real result = Function{}(a, b, addend...);
    return std::abs(Function{}(4 * a, b, 4 * addend...)) < 0x1p-124F ? std::copysign(Real{0}, result)
                                                                     : result;
  });
}

Slot saturated_if(Decoder& d, bool saturates, Slot value) {
  return saturates
             ? d.compute(alike<float, 1>([](float a) { return clamped_to_unit(a); }), types::f32, {value})
             : value;
}

Slot with_sign_flipped(Decoder& d, Slot value) {
  const u64 sign = u64{1} << (d.type().bits - 1);
  return combined(d, "xor", d.type(), value,
                  d.constant(d.type().count == 2 ? sign | sign << 16 : sign, d.type()));
}

void in_halves(Decoder& d, std::string_view name, const Slots& inputs) {
  d.ignore({"rn"});
  const bool saturates = d.has("sat");
  const bool has_relu = d.has("relu");
  d.assign(for_each_element(d, inputs, d.has("ftz"), [&](const Slots& own) {
    const Slots terms = name == "mul"   ? Slots{own[0], own[1], d.real(-0.0F)}
                        : name == "fma" ? own
                                        : Slots{own[1], d.real(name == "add" ? 1 : -1), own[0]};
    const Slot sum = d.compute(alike<float, 3>([](float a, float b, float c) { return fma_to_odd(a, b, c); }),
                               types::f32, terms);
    return has_relu ? d.compute(alike<float, 1>([](float a) { return a <= 0 ? 0 : a; }), types::f32, {sum})
                    : saturated_if(d, saturates, sum);
  }));
}

void arithmetic(Decoder& d, std::string_view name, const Slots& inputs) {
  const Type type = d.type();
  if (type.bits == 16) return in_halves(d, name, inputs);
  const bool flushes = type == types::f32 && d.has("ftz");
  const Pure work = name == "add"   ? of_real<2>(type, flushes, std::plus{})
                    : name == "sub" ? of_real<2>(type, flushes, std::minus{})
                    : name == "mul" ? of_product<2>(type, flushes, std::multiplies{})
                    : name == "div"
                        ? type == types::f64
                              ? alike<double, 2>([](double a, double b) { return with_nan_of(a / b, b, a); })
                              : of_product<2>(type, flushes, std::divides{})
                    : name == "sqrt" ? of_real<1>(type, flushes, [](auto a) { return std::sqrt(a); })
                                     : of_product<3>(type, flushes, fused);
  const Slot value = d.compute(work, type, inputs);
  direct_last(d, read_direction(d).value_or(Direction::nearest_even));
  d.assign(saturated_if(d, type == types::f32 && d.has("sat"), value));
}

/// Only what has no rounding of its own may be fused.
bool may_fuse(const Decoder& d) { return !d.sees("rn") && !d.sees("rz") && !d.sees("rm") && !d.sees("rp"); }

void multiply(Decoder& d) {
  Slots factors = d.inputs(2, d.type());
  const bool is_open = may_fuse(d) && !d.sees("sat");
  // Their registers may change before the sum.
  if (is_open && d.rounding() == Rounding::other) factors = {d.copy(factors[0]), d.copy(factors[1])};
  arithmetic(d, "mul", factors);
  if (is_open) d.note_product(d.operand(0), factors);
}

void add_or_subtract(Decoder& d) {
  const bool subtracts = d.name() == "sub";
  for (const std::size_t place : {1U, 2U}) {
    const std::optional<Decoder::Factors> factors =
        may_fuse(d) ? d.factors_of(d.operand(place)) : std::nullopt;
    if (!factors) continue;
    const Slot other = d.in(3 - place);
    return arithmetic(d, "fma",
                      {subtracts && place == 2 ? with_sign_flipped(d, factors->first) : factors->first,
                       factors->second, subtracts && place == 1 ? with_sign_flipped(d, other) : other});
  }
  arithmetic(d, d.name(), d.inputs(2, d.type()));
}

void divide_or_take_root(Decoder& d) {
  if (d.sees("approx") || d.sees("full")) return approximate(d);
  if (d.type().bits == 16) throw Lacking{};
  if (d.name() != "rcp") return arithmetic(d, d.name(), d.inputs(d.name() == "div" ? 2 : 1, d.type()));
  arithmetic(d, "div", {d.type() == types::f64 ? d.constant(bits_of(1.0), d.type()) : d.real(1), d.in(1)});
}

void least_or_greatest(Decoder& d) {
  const Type type = working_type(d.type());
  const bool keeps_nan = d.has("NaN");
  const bool by_magnitude = d.has("xorsign") && d.has("abs");
  if (d.operand_count() != 3) throw Lacking{};
  d.assign(for_each_element(d, d.inputs(2, d.type()), d.has("ftz"), [&](const Slots& own) {
    const auto compared = [&](Slot input) {
      return by_magnitude ? combined(d, "and", type, input, d.constant(float_nan)) : input;
    };
    Slot value = d.compute(d.name() == "min" ? of_real<2>(type, false, Extreme<true>{})
                                             : of_real<2>(type, false, Extreme<false>{}),
                           type, {compared(own[0]), compared(own[1])});
    if (keeps_nan)
      value = d.compute(alike<float, 3>([](float kept, float a, float b) {
                          return std::isunordered(a, b) ? float_of(float_nan) : kept;
                        }),
                        type, {value, own[0], own[1]});
    if (!by_magnitude) return value;
    return d.compute(lanewise<u32, u32, u32, u32>([](u32 kept, u32 a, u32 b) {
                       return kept == float_nan ? kept : kept | ((a ^ b) & ~float_nan);
                     }),
                     type, {value, own[0], own[1]});
  }));
}

void change_sign(Decoder& d) {
  const Type type = working_type(d.type());
  const Pure work = d.name() == "abs"
                        ? of_real<1>(type, false, [](auto a) { return std::isnan(a) ? a : std::abs(a); })
                        : of_real<1>(type, false, [](auto a) { return std::isnan(a) ? a : -a; });
  d.assign(for_each_element(d, {d.in(1)}, d.has("ftz"),
                            [&](const Slots& own) { return d.compute(work, type, own); }));
}

void copy_sign(Decoder& d) {
  const Pure work = by_width<2>(d.type(), []<class Bits>(Bits sign, Bits a) {
    return (a & ~Bits{0} >> 1) | (sign & ~(~Bits{0} >> 1));
  });
  d.assign(d.compute(work, d.type(), d.inputs(2, d.type())));
}

void multiply_and_add(Decoder& d) { arithmetic(d, "fma", d.inputs(3, d.type())); }

}  // namespace

Opcodes real_opcodes() {
  return {{"add", add_or_subtract},     {"sub", add_or_subtract},      {"mul", multiply},
          {"fma", multiply_and_add},    {"mad", multiply_and_add},     {"div", divide_or_take_root},
          {"rcp", divide_or_take_root}, {"sqrt", divide_or_take_root}, {"min", least_or_greatest},
          {"max", least_or_greatest},   {"abs", change_sign},          {"neg", change_sign},
          {"copysign", copy_sign}};
}

}  // namespace conformance::ptx
