// What mma, wmma and wgmma have in common.
#pragma once

#include "ptx/matrices/fragments.hpp"
#include "ptx/matrices/sums.hpp"

namespace conformance::ptx {

/// An instruction's `type` is A's, its `source_type` B's, its mode the shape, and its immediate this.
struct ProductForm {
  /// Of an element of the accumulator.
  std::uint8_t total_bits = 32;
  IntegerSum integer_sum = IntegerSum::wraps;
  bool is_sparse = false, has_ordered_metadata = false;
  std::uint8_t selector = 0;
  // Of wgmma.
  bool has_a_in_registers = true;
  /// A bit for A and one for B.
  std::uint8_t negated = 0, transposed = 0;
};

/// The part of one warp.
struct Product {
  ProductForm form;
  Fragment a, b, c;

  Product(Shape shape, Type of_a, Type of_b, ProductForm own_form)
      : form(own_form),
        a{Fragment::a, {shape.m, shape.n, form.is_sparse ? shape.k / 2U : shape.k}, of_a},
        b{Fragment::b, shape, of_b},
        c{Fragment::accumulator, shape,
          !of_a.is_real()         ? types::s32
          : form.total_bits == 16 ? types::f16
          : form.total_bits == 32 ? types::f32
                                  : types::f64} {}
  explicit Product(const Instruction& instruction)
      : Product(std::bit_cast<Shape>(instruction.mode), instruction.type, instruction.source_type,
                std::bit_cast<ProductForm>(instruction.immediate)) {}
  void describe_in(Instruction& instruction) const;
  /// Ends the launch unless the metadata in this input is valid.
  void check_metadata(const Instruction& instruction, const Warp& warp, Slot metadata) const;
};

/// Reads what the modifiers say of sparsity and of integers.
ProductForm read_form(Decoder& decoder);
/// Whether mma or wmma has it.
bool is_of_one_warp(Shape shape);
/// Of mma or wmma.
void multiply_matrices(Decoder& decoder);

}  // namespace conformance::ptx
