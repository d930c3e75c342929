// cuBLAS's products of matrices, and of a matrix and a vector.
#include <fmt/core.h>

#include "ptx/libraries/blas.hpp"
#include "ptx/libraries/product.hpp"

namespace conformance::ptx::libraries::blas {
namespace {

using enum DataType;

/// As the program gives it: by columns, before any transposition.
struct Given {
  const void* start;
  DataType type;
  std::int64_t leading;
  std::int64_t batch_step = 0;
};

struct Gemm {
  int operation_a, operation_b;
  std::int64_t m, n, k;
  const void *alpha, *beta;
  Given a, b, c;
  /// A cublasComputeType_t or a cudaDataType.
  int compute_type;
  std::int64_t batches = 1;
  bool is_indirect = false;
};

/// The sizes are those after the transposition.
Operand matrix_of(const char* name, const Given& given, std::int64_t rows, std::int64_t columns,
                  bool is_transposed, bool is_indirect) {
  if (is_transposed) return matrix_of(name, given, columns, rows, false, is_indirect).transposed();
  if (given.leading < std::max<std::int64_t>(rows, 1))
    throw Refusal(invalid_value, fmt::format("the leading dimension of {} is {}, and it has {} rows", name,
                                             given.leading, rows));
  return {name, given.start, given.type, rows, columns, 1, given.leading, given.batch_step, is_indirect};
}

int multiply_matrices(const void* handle, const Gemm& call) {
  return answer([&](Device& device) {
    const Handle& own = handles().at(handle);
    require(call.m >= 0 && call.n >= 0 && call.k >= 0 && call.batches >= 0, "a size is negative");
    const Operand a = matrix_of("A", call.a, call.m, call.k, transposes(call.operation_a), call.is_indirect);
    const Operand b = matrix_of("B", call.b, call.k, call.n, transposes(call.operation_b), call.is_indirect);
    const Operand c = matrix_of("C", call.c, call.m, call.n, false, call.is_indirect);
    const DataType sums = type_of_sums(call.compute_type);
    if (!has_product(sums, a.type, b.type, c.type))
      throw Refusal(not_supported, "cuBLAS has no product of these types");
    submit_product(device, own.stream,
                   {a, b, c, c, factor_at(device, "alpha", call.alpha, sums, own.pointer_mode != 0),
                    factor_at(device, "beta", call.beta, sums, own.pointer_mode != 0), call.batches});
  });
}

/// The leading dimensions of `x` and `y` are their steps.
struct Gemv {
  int operation;
  std::int64_t m, n;
  const void *alpha, *beta;
  Given a, x, y;
  std::int64_t batches = 1;
};

int multiply_by_vector(const void* handle, const Gemv& call) {
  return answer([&](Device& device) {
    const Handle& own = handles().at(handle);
    require(call.m >= 0 && call.n >= 0 && call.batches >= 0, "a size is negative");
    require(call.x.leading != 0 && call.y.leading != 0, "a vector's step is zero");
    const Operand stored = matrix_of("A", call.a, call.m, call.n, false, false);
    const Operand a = transposes(call.operation) ? stored.transposed() : stored;
    Operand x = vector_at("x", call.x.start, a.type, a.columns, call.x.leading);
    Operand y = vector_at("y", call.y.start, a.type, a.rows, call.y.leading);
    x.batch_step = call.x.batch_step;
    y.batch_step = call.y.batch_step;
    // Unlike gemm, it leaves its result alone if there is nothing to add up.
    if (a.columns == 0) return;
    submit_product(device, own.stream,
                   {a, x, y, y, factor_at(device, "alpha", call.alpha, a.type, own.pointer_mode != 0),
                    factor_at(device, "beta", call.beta, a.type, own.pointer_mode != 0), call.batches});
  });
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SHAPE(Size) void *handle, int op_a, int op_b, Size m, Size n, Size k, const void *alpha
#define GEMM_OF(...) multiply_matrices(handle, {op_a, op_b, m, n, k, alpha, beta, __VA_ARGS__})

#define GEMM(name, Size, type)                                                                          \
  LIBRARY_API(name)(SHAPE(Size), void* a, Size lda, void* b, Size ldb, void* beta, void* c, Size ldc) { \
    return GEMM_OF({a, type, lda}, {b, type, ldb}, {c, type, ldc}, static_cast<int>(type));             \
  }
#define GEMM_BATCHED(name, Size, type)                                                                   \
  LIBRARY_API(name)(SHAPE(Size), void* a, Size lda, void* b, Size ldb, void* beta, void* c, Size ldc,    \
                    Size count) {                                                                        \
    return GEMM_OF({a, type, lda}, {b, type, ldb}, {c, type, ldc}, static_cast<int>(type), count, true); \
  }
#define GEMM_STRIDED(name, Size, type)                                                                     \
  LIBRARY_API(name)(SHAPE(Size), void* a, Size lda, std::int64_t step_a, void* b, Size ldb,                \
                    std::int64_t step_b, void* beta, void* c, Size ldc, std::int64_t step_c, Size count) { \
    return GEMM_OF({a, type, lda, step_a}, {b, type, ldb, step_b}, {c, type, ldc, step_c},                 \
                   static_cast<int>(type), count);                                                         \
  }
#define OF_ONE_TYPE(letter, type)                                   \
  WITH_BOTH_WIDTHS(GEMM_BATCHED, cublas##letter##gemmBatched, type) \
  WITH_BOTH_WIDTHS(GEMM_STRIDED, cublas##letter##gemmStridedBatched, type)

// These take a type with each matrix. Their last argument, an algorithm, changes nothing.
#define TYPED(Size, matrix) void *matrix, DataType type_##matrix, Size ld##matrix
#define TYPED_OPERANDS(Size) SHAPE(Size), TYPED(Size, a), TYPED(Size, b), void *beta, TYPED(Size, c)
#define TYPED_GEMM_OF(...) GEMM_OF({a, type_a, lda}, {b, type_b, ldb}, {c, type_c, ldc}, __VA_ARGS__)
#define SGEMM_EX(name, Size, sums) \
  LIBRARY_API(name)(TYPED_OPERANDS(Size)) { return TYPED_GEMM_OF(static_cast<int>(sums)); }
#define GEMM_EX(name, Size, ...) \
  LIBRARY_API(name)(TYPED_OPERANDS(Size), int compute) { return TYPED_GEMM_OF(compute); }
#define GEMM_BATCHED_EX(name, Size, ...)                             \
  LIBRARY_API(name)(TYPED_OPERANDS(Size), Size count, int compute) { \
    return TYPED_GEMM_OF(compute, count, true);                      \
  }
#define GEMM_STRIDED_EX(name, Size, ...)                                                                   \
  LIBRARY_API(name)(SHAPE(Size), TYPED(Size, a), std::int64_t step_a, TYPED(Size, b), std::int64_t step_b, \
                    void* beta, TYPED(Size, c), std::int64_t step_c, Size count, int compute) {            \
    return GEMM_OF({a, type_a, lda, step_a}, {b, type_b, ldb, step_b}, {c, type_c, ldc, step_c}, compute,  \
                   count);                                                                                 \
  }

#define GEMV(name, Size, type)                                                                            \
  LIBRARY_API(name)(void* handle, int op, Size m, Size n, void* alpha, void* a, Size lda, void* x,        \
                    Size incx, void* beta, void* y, Size incy) {                                          \
    return multiply_by_vector(handle,                                                                     \
                              {op, m, n, alpha, beta, {a, type, lda}, {x, type, incx}, {y, type, incy}}); \
  }
#define GEMV_STRIDED(name, Size, type)                                                                 \
  LIBRARY_API(name)(void* handle, int op, Size m, Size n, void* alpha, void* a, Size lda,              \
                    std::int64_t step_a, void* x, Size incx, std::int64_t step_x, void* beta, void* y, \
                    Size incy, std::int64_t step_y, Size count) {                                      \
    const Given matrix{a, type, lda, step_a}, in{x, type, incx, step_x}, out{y, type, incy, step_y};   \
    return multiply_by_vector(handle, {op, m, n, alpha, beta, matrix, in, out, count});                \
  }
// NOLINTEND(bugprone-macro-parentheses)

WITH_BOTH_WIDTHS(GEMM, cublasSgemm_v2, f32)
WITH_BOTH_WIDTHS(GEMM, cublasDgemm_v2, f64)
WITH_BOTH_WIDTHS(GEMM, cublasHgemm, f16)
OF_ONE_TYPE(S, f32)
OF_ONE_TYPE(D, f64)
OF_ONE_TYPE(H, f16)
WITH_BOTH_WIDTHS(SGEMM_EX, cublasSgemmEx, f32)
WITH_BOTH_WIDTHS(GEMM_EX, cublasGemmEx, )
WITH_BOTH_WIDTHS(GEMM_BATCHED_EX, cublasGemmBatchedEx, )
WITH_BOTH_WIDTHS(GEMM_STRIDED_EX, cublasGemmStridedBatchedEx, )
WITH_BOTH_WIDTHS(GEMV, cublasSgemv_v2, f32)
WITH_BOTH_WIDTHS(GEMV, cublasDgemv_v2, f64)
WITH_BOTH_WIDTHS(GEMV_STRIDED, cublasSgemvStridedBatched, f32)
WITH_BOTH_WIDTHS(GEMV_STRIDED, cublasDgemvStridedBatched, f64)

}  // namespace conformance::ptx::libraries::blas
