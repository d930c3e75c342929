// Tensor cores, as Hopper's compute. A float product is not a chain of rounded sums: up to 16 products and
// the accumulator are aligned to the largest exponent among them, cut to 25 bits below it, added exactly, and
// cut again.
#include "ptx/instructions/floats.hpp"
#include "ptx/instructions/fragments.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/instructions/rounding.hpp"
#include "ptx/instructions/usual_product.hpp"

namespace conformance::ptx {
namespace {

constexpr unsigned most_elements = 512;
/// The exponent of a zero, which never is the largest.
constexpr int no_exponent = -1000;

template <class T>
using Matrix = std::array<T, most_elements>;

struct Product {
  Fragment a, b, c;

  /// The instruction's `type` is A's, its `source_type` B's, and its immediate the bits of an accumulator.
  explicit Product(const Instruction& instruction)
      : a{Fragment::a, std::bit_cast<Shape>(instruction.mode), instruction.type},
        b{Fragment::b, a.shape, instruction.source_type},
        c{Fragment::accumulator, a.shape,
          !a.element.is_real()          ? types::s32
          : instruction.immediate == 16 ? types::f16
          : instruction.immediate == 32 ? types::f32
                                        : types::f64} {}
};

/// Row-major, B too. `value` is given an element's bits, with anything above them.
template <class T, class Value>
void unpack(const Fragment& fragment, const Slot* slots, Frame frame, Matrix<T>& matrix, Value value) {
  const unsigned per_register = fragment.per_register();
  const unsigned per_line = fragment.role == Fragment::b ? 1 : fragment.length();
  const unsigned per_step = fragment.role == Fragment::b ? fragment.lines() : 1;
  // 8-bit floats take two products of float16: of each register's lower pair, and then of its upper pair.
  const bool is_split = fragment.element.is_real() && fragment.element.bits == 8;
  const unsigned per_lane = (is_split ? 2 : fragment.run()) * per_step;
  for (unsigned number = 0; number < fragment.registers() * per_register; ++number) {
    alignas(64) std::array<T, warp_size> values;
    const auto* const cells = frame.in<BitsOf<T>>(slots[number / per_register]);
    const unsigned shift = number % per_register * fragment.element.bits;
    for (unsigned lane = 0; lane < warp_size; ++lane) values[lane] = value(cells[lane] >> shift);
    const Fragment::Spot spot = fragment.spot_of(number);
    const unsigned along =
        is_split ? spot.along / 2 % 2 * 16 + spot.along / 4 * 2 + spot.along % 2 : spot.along;
    T* const first = &matrix[spot.line * per_line + along * per_step];
    for (unsigned line = 0; line < 8; ++line) {
      for (unsigned i = 0; i < 4; ++i) first[line * per_line + i * per_lane] = values[4 * line + i];
    }
  }
}

template <class T, class Bits>
void pack(const Fragment& fragment, const Matrix<T>& matrix, const Instruction& instruction, Frame frame,
          Mask lanes, Bits bits) {
  const unsigned per_register = fragment.per_register();
  const unsigned length = fragment.length();
  for (unsigned number = 0; number < fragment.registers(); ++number) {
    const Fragment::Spot spot = fragment.spot_of(number * per_register);
    std::array<BitsOf<T>, warp_size> cells;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      const T* const own = &matrix[(spot.line + lane / 4) * length + spot.along + lane % 4 * 2];
      cells[lane] = per_register == 2 ? bits(own[0]) | bits(own[1]) << 16 : bits(own[0]);
    }
    put(frame, instruction.out[number], cells, lanes);
  }
}

void unpack_floats(const Fragment& fragment, const Slot* slots, Frame frame, Matrix<float>& matrix) {
  const Type type = fragment.element;
  if (type == types::f16)
    return unpack(fragment, slots, frame, matrix, [](u32 bits) { return from_float16(bits); });
  if (type == types::bf16)
    return unpack(fragment, slots, frame, matrix, [](u32 bits) { return from_bfloat16(bits); });
  if (type == types::e5m2)
    return unpack(fragment, slots, frame, matrix, [](u32 bits) { return from_float16(bits << 8); });
  if (type == types::e4m3)
    return unpack(fragment, slots, frame, matrix, [](u32 bits) { return from_e4m3(bits); });
  unpack(fragment, slots, frame, matrix,
         [kept = type == types::tf32 ? ~0x1FFFU : ~0U](u32 bits) { return float_of(bits & kept); });
}

/// A subnormal has the least exponent of its type. Elements of 8 bits are multiplied as float16.
s32 least_exponent(Type type) { return type.exponent_bits == 8 ? -126 : -14; }
s32 exponent_of(float value, s32 least) {
  return value == 0 ? no_exponent : std::max(static_cast<s32>(bits_of(value) >> 23 & 0xFF) - 127, least);
}

struct Operands {
  Matrix<float> a, b, c, addend;
  Matrix<s32> a_exponents, b_exponents;
};

/// Returns whether all are moderate.
bool find_exponents(const Fragment& fragment, const Matrix<float>& values, Matrix<s32>& exponents) {
  const s32 least = least_exponent(fragment.element);
  s32 widest = 0;
  for (unsigned i = 0, count = fragment.lines() * fragment.length(); i < count; ++i) {
    exponents[i] = exponent_of(values[i], least);
    widest = std::max(widest, exponents[i] == no_exponent ? 0 : std::abs(exponents[i]));
  }
  return widest <= moderate_exponent;
}

template <class Real>
Real two_to_the(s32 power) {
  using Bits = BitsOf<Real>;
  return std::bit_cast<Real>(static_cast<Bits>(power + std::numeric_limits<Real>::max_exponent - 1)
                             << (std::numeric_limits<Real>::digits - 1));
}

/// Adds the products from `first` to `end` to 8 neighbours in a row of the accumulator.
template <class Real>
void accumulate(const Product& product, Operands& x, unsigned row, unsigned column, unsigned first,
                unsigned end) {
  constexpr bool takes_anything = std::is_same_v<Real, double>;
  const Shape shape = product.a.shape;
  const float* const a = &x.a[std::size_t{row} * shape.k];
  const s32* const a_exponents = &x.a_exponents[std::size_t{row} * shape.k];
  float* const c = &x.c[row * shape.n + column];
  const bool is_half = product.c.element == types::f16;
  using Ints [[gnu::vector_size(32)]] = s32;
  using Floats [[gnu::vector_size(32), gnu::aligned(4)]] = float;
  using Reals [[gnu::vector_size(8 * sizeof(Real))]] = Real;

  Ints largest;
  for (unsigned j = 0; j < 8; ++j)
    largest[j] = std::max(exponent_of(c[j], is_half ? -14 : -126), takes_anything ? -133 : -100);
  for (unsigned k = first; k < end; ++k) {
    Ints exponents;
    std::memcpy(&exponents, &x.b_exponents[k * shape.n + column], sizeof(exponents));
    exponents += a_exponents[k];
    largest = largest > exponents ? largest : exponents;
  }
  Reals scale;
  for (unsigned j = 0; j < 8; ++j) scale[j] = two_to_the<Real>(kept_bits - largest[j]);
  Reals plain = __builtin_convertvector(*reinterpret_cast<const Floats*>(c), Reals);
  // One sum of them all could overflow.
  Ints sum = __builtin_convertvector(plain * scale, Ints);
  Ints other_sum{};
  for (unsigned k = first; k < end; ++k) {
    const Reals terms = Real{a[k]} * __builtin_convertvector(
                                         *reinterpret_cast<const Floats*>(&x.b[k * shape.n + column]), Reals);
    other_sum = std::exchange(sum, other_sum) + __builtin_convertvector(terms * scale, Ints);
    if constexpr (takes_anything) plain += terms;
  }
  for (unsigned j = 0; j < 8; ++j) {
    const double total =
        (static_cast<double>(sum[j]) + other_sum[j]) * two_to_the<double>(largest[j] - kept_bits);
    const auto cut = static_cast<float>(std::bit_cast<double>(bits_of(total) & ~low_bits(29)));
    c[j] = is_half ? float_of(bits_of(cut) | (cut != total ? 1 : 0)) : cut;
    if constexpr (takes_anything) {
      if (std::abs(total) < 0x1p-126)
        c[j] = static_cast<float>(std::trunc(total * 0x1p149) * 0x1p-149) + 0.0F;
      if (!std::isfinite(plain[j])) c[j] = canonical(static_cast<float>(plain[j]));
    }
  }
}

void multiply_floats(const Instruction& instruction, Frame frame, Mask lanes) {
  if (try_usual_product(instruction, frame, lanes)) return;
  const Product product(instruction);
  const Shape shape = product.a.shape;
  const Slot* const slots = instruction.in.data();
  Operands x;
  unpack_floats(product.a, slots, frame, x.a);
  unpack_floats(product.b, slots + product.a.registers(), frame, x.b);
  unpack_floats(product.c, slots + product.a.registers() + product.b.registers(), frame, x.c);
  Matrix<s32> unused;
  const std::array are_moderate{find_exponents(product.a, x.a, x.a_exponents),
                                find_exponents(product.b, x.b, x.b_exponents),
                                find_exponents(product.c, x.c, unused)};
  const bool is_moderate = std::ranges::count(are_moderate, false) == 0;
  const unsigned step =
      product.a.element == types::tf32 && shape.n == 16 ? 4 : std::min<unsigned>(shape.k, 16);
  // Products of 8-bit floats are summed from zero, and the accumulator is added with an ordinary rounding.
  const bool adds_last = product.a.element.bits == 8;
  if (adds_last) x.addend = std::exchange(x.c, {});
  for (unsigned first = 0; first < shape.k; first += step) {
    for (unsigned row = 0; row < shape.m; ++row) {
      for (unsigned column = 0; column < shape.n; column += 8)
        is_moderate ? accumulate<float>(product, x, row, column, first, first + step)
                    : accumulate<double>(product, x, row, column, first, first + step);
    }
  }
  for (unsigned i = 0; adds_last && i < unsigned{shape.m} * shape.n; ++i)
    x.c[i] = canonical(x.c[i] + x.addend[i]);
  if (product.c.element == types::f16)
    return pack(product.c, x.c, instruction, frame, lanes,
                [](float value) { return std::abs(value) <= 0x1p-25F ? 0 : to_float16(value); });
  pack(product.c, x.c, instruction, frame, lanes, [](float value) { return bits_of(value); });
}

/// Integers and float64 are summed in order.
template <class T>
void multiply_plainly(const Instruction& instruction, Frame frame, Mask lanes) {
  const Product product(instruction);
  const Shape shape = product.a.shape;
  std::array<Matrix<T>, 3> matrices;
  const Slot* slots = instruction.in.data();
  for (const Fragment& fragment : {product.a, product.b, product.c}) {
    unpack(fragment, std::exchange(slots, slots + fragment.registers()), frame, matrices[fragment.role],
           [&](BitsOf<T> bits) {
             return std::is_integral_v<T> ? static_cast<T>(number_in(bits, fragment.element))
                                          : std::bit_cast<T>(bits);
           });
  }
  auto& [a, b, c] = matrices;
  for (unsigned row = 0; row < shape.m; ++row) {
    for (unsigned k = 0; k < shape.k; ++k) {
      for (unsigned column = 0; column < shape.n; ++column) {
        T& sum = c[row * shape.n + column];
        if constexpr (std::is_integral_v<T>) {
          sum += a[row * shape.k + k] * b[k * shape.n + column];
        } else {
          sum = std::fma(a[row * shape.k + k], b[k * shape.n + column], sum);
        }
      }
    }
  }
  pack(product.c, c, instruction, frame, lanes, [](T value) { return std::bit_cast<BitsOf<T>>(value); });
}

}  // namespace

void multiply_matrices(Decoder& decoder) {
  const Shape shape = read_shape(decoder);
  const bool is_by_rows_and_columns = decoder.required({"row", "col"}) == 0 && decoder.sees("col");
  decoder.required({"row", "col"});
  // wmma names only the accumulators' types if the rest are float16.
  const bool names_all = decoder.type_count() == 4;
  Instruction form{.mode = std::bit_cast<u32>(shape),
                   .immediate = decoder.type().bits,
                   .type = names_all ? decoder.type(1) : types::f16,
                   .source_type = names_all ? decoder.type(2) : types::f16};
  const Product product(form);
  if (product.c.element == types::f64) decoder.ignore({"rn"});
  // Volta's m8n8k4 of float16 is four products in one, with a layout of its own.
  if (product.c.element != decoder.type() || decoder.type(decoder.type_count() - 1) != decoder.type() ||
      shape.k < 4 * product.a.run() || product.a.element.bits != product.b.element.bits ||
      (product.c.element == types::f64) != (product.a.element == types::f64) ||
      (decoder.name() == "mma" && !is_by_rows_and_columns) ||
      decoder.items(0).size() != product.c.registers())
    throw Lacking{};
  Slots inputs;
  for (const Fragment& fragment : {product.a, product.b, product.c}) {
    const std::span<const Operand> items = decoder.items(1U + fragment.role);
    if (items.size() < fragment.registers()) throw Lacking{};
    for (const Operand& item : items.first(fragment.registers()))
      inputs.push_back(decoder.in(item, fragment.element));
  }
  Instruction& instruction = emit_convergence(decoder, inputs);
  instruction.pure = !form.type.is_real()      ? multiply_plainly<s32>
                     : form.type == types::f64 ? multiply_plainly<double>
                                               : multiply_floats;
  std::tie(instruction.mode, instruction.immediate, instruction.type, instruction.source_type) =
      std::tie(form.mode, form.immediate, form.type, form.source_type);
  decoder.assign_results(decoder.items(0), decoder.type());
}

}  // namespace conformance::ptx
