// How tensor cores add products, as Hopper's do. A sum of floats is not a chain of roundings: some products
// and the accumulator are aligned to the largest exponent among them, cut some bits below it, added exactly,
// and cut again.
#pragma once

#include <span>

#include "ptx/instructions/lanes.hpp"

namespace conformance::ptx {

/// Each is row-major. The columns come in eights.
template <class T>
struct Factors {
  unsigned rows, columns;
  /// In each row of A.
  unsigned terms;
  std::span<const T> a, b;
  /// For each element of A, the row of B that it meets. Empty if that is its own column.
  std::span<const u16> picks{};

  unsigned pick(unsigned row, unsigned term) const {
    return picks.empty() ? term : picks[row * terms + term];
  }
};

struct FloatSum {
  /// Of the elements of A and B, as far as their least exponents go, and of the accumulator.
  Type a, b, total;
  /// How many products are added at once.
  unsigned step;
  /// Of each term, below the largest exponent, and of a float32 result's fraction.
  int kept_bits = 25;
  unsigned result_bits = 23;
};

enum class IntegerSum : std::uint8_t { wraps, saturates, counts_differences };

// Each adds to `c`.
void add_products(const Factors<float>& factors, const FloatSum& sum, float* c);
void add_products(const Factors<s32>& factors, IntegerSum sum, s32* c);
void add_products(const Factors<double>& factors, double* c);

}  // namespace conformance::ptx
