// The one product that all those of cuBLAS and cuBLASLt are forms of. It is computed in float64, and rounded
// once.
#pragma once

#include "ptx/libraries/calls.hpp"
#include "ptx/libraries/operand.hpp"

namespace conformance::ptx::libraries {

/// The bits of cublasLtEpilogue_t.
enum Epilogue : std::uint32_t {
  no_epilogue = 1,
  relu = 2,
  adds_bias = 4,
  relu_gradient = 8,
  bias_gradient = 16,
  gelu = 32,
  gelu_gradient = 64,
  has_auxiliary = 128,
  bias_gradient_of_a = 256,
  bias_gradient_of_b = 512
};

/// d = epilogue(alpha a b + beta c), for each of a batch. As in BLAS, what is scaled by zero is not read.
struct Product {
  Operand a, b, c, d;
  Factor alpha, beta;
  std::int64_t batches = 1;
  std::uint32_t epilogue = no_epilogue;
  /// For ReLU the second has a byte for eight rows.
  Operand bias{}, auxiliary{};
};

/// Throws ApiError.
void submit_product(Device& device, const void* stream, const Product& product);

}  // namespace conformance::ptx::libraries
