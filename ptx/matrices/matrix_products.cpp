// Products of one warp, whose operands are all in registers.
#include "ptx/matrices/matrix_products.hpp"

#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/state.hpp"
#include "ptx/matrices/usual_product.hpp"

namespace conformance::ptx {
namespace {

template <class T>
using Matrix = std::array<T, std::is_integral_v<T> ? 4096 : 512>;

/// Hopper has no mma of 8-bit floats. It runs two of float16, from zero: on the lower pair of each of A's
/// registers, and then on the upper. Last it adds the accumulator, with an ordinary rounding.
void add_products_of_bytes(const Product& product, const Factors<float>& given, float* c) {
  Matrix<float> a;
  Matrix<float> sums{};
  std::array<u16, 512> picks;
  const unsigned half = given.terms / 2;
  for (unsigned row = 0; row < given.rows; ++row) {
    for (unsigned term = 0; term < given.terms; ++term) {
      const unsigned place = row * given.terms + term / 2 % 2 * half + term / 4 * 2 + term % 2;
      a[place] = given.a[row * given.terms + term];
      picks[place] = static_cast<u16>(given.pick(row, term));
    }
  }
  const std::size_t count = given.a.size();
  add_products({given.rows, given.columns, given.terms, {a.data(), count}, given.b, {picks.data(), count}},
               {types::f16, types::f16, product.c.element, half}, sums.data());
  for (unsigned i = 0; i < given.rows * given.columns; ++i)
    c[i] = canonical(product.c.element == types::f16 ? fma_to_odd(sums[i], 1, c[i]) : sums[i] + c[i]);
}

void add_floats(const Product& product, const Factors<float>& factors, float* c) {
  const Type type = product.a.element;
  if (type.bits == 8) return add_products_of_bytes(product, factors, c);
  const unsigned step = type == types::tf32 && factors.columns == 16 ? 4 : factors.terms;
  add_products(factors, {type, product.b.element, product.c.element, step}, c);
}

template <class T>
void multiply(const Instruction& instruction, Frame frame, Mask lanes) {
  if (try_usual_product(instruction, frame, lanes)) return;
  const Product product(instruction);
  std::array<Matrix<T>, 3> matrices;
  const Slot* slots = instruction.in.data();
  for (const Fragment& fragment : {product.a, product.b, product.c})
    fragment.unpack(std::exchange(slots, slots + fragment.registers()), frame,
                    matrices[fragment.role].data());
  auto& [a, b, c] = matrices;
  const auto size_of = [](const Fragment& fragment) {
    return std::size_t{fragment.lines()} * fragment.length();
  };
  Factors<T> factors{product.a.lines(),
                     product.b.lines(),
                     product.a.length(),
                     {a.data(), size_of(product.a)},
                     {b.data(), size_of(product.b)}};
  std::array<u16, 1024> picks;
  if (product.form.is_sparse) {
    find_picks(product.a, frame.in(*slots), product.form.selector, picks.data());
    factors.picks = {picks.data(), factors.a.size()};
  }
  if constexpr (std::is_same_v<T, float>) add_floats(product, factors, c.data());
  if constexpr (std::is_same_v<T, s32>) add_products(factors, product.form.integer_sum, c.data());
  if constexpr (std::is_same_v<T, double>) add_products(factors, c.data());
  product.c.pack(c.data(), instruction.out.data(), frame, lanes);
}

bool is_known(const Product& product, bool is_wmma) {
  const Fragment& a = product.a;
  const unsigned row_bits = a.length() * a.element.bits;
  // Volta's m8n8k4 of float16 is four products in one, with a layout of its own.
  const bool has_length = a.element == types::f64 ? a.length() <= 16 : row_bits == 128 || row_bits == 256;
  return has_length && is_of_one_warp(product.b.shape) && a.element.bits == product.b.element.bits &&
         a.element.count == 1 && product.b.element.count == 1 &&
         a.element.is_real() == product.b.element.is_real() &&
         (product.c.element == types::f64) == (a.element.bits == 64) && !a.element.is_predicate() &&
         (!product.form.is_sparse ||
          (!is_wmma && a.lines() == 16 && a.element.bits >= 4 && a.element.bits <= 32)) &&
         (is_wmma || product.b.lines() == 8) && (!is_wmma || a.element.bits >= 8) &&
         (!a.element.is_real() || a.lines() * a.length() <= 512) &&
         (a.element.bits != 8 || !a.element.is_real() || !is_wmma);
}

}  // namespace

void Product::describe_in(Instruction& instruction) const {
  instruction.mode = std::bit_cast<u32>(b.shape);
  instruction.immediate = std::bit_cast<u64>(form);
  instruction.type = a.element;
  instruction.source_type = b.element;
}

void Product::check_metadata(const Instruction& instruction, const Warp& warp, Slot metadata) const {
  if (!is_valid_metadata(a, warp.frame.in(metadata), form.selector, form.has_ordered_metadata))
    warp.fail(Finding::Kind::trap,
              "a sparse product whose metadata names one place twice, or two in the wrong order, which PTX "
              "leaves undefined",
              instruction, 0);
}

ProductForm read_form(Decoder& decoder) {
  ProductForm form{.total_bits = decoder.type().bits};
  form.has_ordered_metadata = decoder.has("sp::ordered_metadata");
  form.is_sparse = form.has_ordered_metadata || decoder.has("sp");
  if (decoder.has("satfinite")) form.integer_sum = IntegerSum::saturates;
  if (decoder.has("popc") && decoder.required({"and", "xor"}) == 1)
    form.integer_sum = IntegerSum::counts_differences;
  return form;
}

bool is_of_one_warp(Shape shape) {
  const u32 area = u32{shape.m} * shape.n;
  return shape.m % 8 == 0 && shape.n % 8 == 0 && std::has_single_bit(u32{shape.k}) &&
         (area == 256 ? shape.k == 16 || (shape.k == 8 && shape.m == 16) : shape.n == 8 && shape.m <= 16);
}

void multiply_matrices(Decoder& decoder) {
  const Shape shape = read_shape(decoder);
  const bool is_by_rows_and_columns = decoder.required({"row", "col"}) == 0 && decoder.sees("col");
  decoder.required({"row", "col"});
  ProductForm form = read_form(decoder);
  if (form.is_sparse) form.selector = static_cast<std::uint8_t>(decoder.operand(5).value % 4);
  // wmma names only the accumulators' types if the rest are float16.
  const bool names_all = decoder.type_count() == 4;
  const Product product(shape, names_all ? decoder.type(1) : types::f16,
                        names_all ? decoder.type(2) : types::f16, form);
  if (product.c.element == types::f64) decoder.ignore({"rn"});
  const bool is_wmma = decoder.name() == "wmma";
  if (product.c.element != decoder.type() || decoder.type(decoder.type_count() - 1) != decoder.type() ||
      !is_known(product, is_wmma) || (!is_wmma && !is_by_rows_and_columns) ||
      decoder.items(0).size() != product.c.registers())
    throw Lacking{};
  Slots inputs;
  for (const Fragment& fragment : {product.a, product.b, product.c}) {
    const std::span<const Operand> items = decoder.items(1U + fragment.role);
    if (items.size() < fragment.registers()) throw Lacking{};
    for (const Operand& item : items.first(fragment.registers()))
      inputs.push_back(decoder.in(item, fragment.element));
  }
  if (form.is_sparse) {
    inputs.push_back(decoder.in(4, types::b32));
    Instruction& check = emit_convergence(decoder, {inputs.back()});
    check.effect = [](const Instruction& own, Warp& warp, Mask) {
      Product(own).check_metadata(own, warp, own.in[0]);
    };
    product.describe_in(check);
  }
  Instruction& instruction = emit_convergence(decoder, inputs);
  instruction.pure = !product.a.element.is_real()      ? multiply<s32>
                     : product.a.element == types::f64 ? multiply<double>
                                                       : multiply<float>;
  product.describe_in(instruction);
  decoder.assign_results(decoder.items(0), decoder.type());
}

}  // namespace conformance::ptx
