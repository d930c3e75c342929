// cuBLAS's copies of vectors and matrices between the host and the device.
#include "ptx/cudart/tasks.hpp"
#include "ptx/libraries/blas.hpp"

namespace conformance::ptx::libraries::blas {
namespace {

struct Shape {
  std::int64_t rows, columns, element_bytes;
};

int copy_matrix(Shape shape, const void* from, std::int64_t from_step, void* to, std::int64_t to_step,
                std::optional<void*> stream) {
  return answer([&](Device& device) {
    require(shape.rows >= 0 && shape.columns >= 0, "a size is negative");
    require(shape.element_bytes > 0 && from_step > 0 && to_step > 0,
            "a step or an element's size is not positive");
    require(shape.columns <= 1 || std::min(from_step, to_step) >= shape.rows,
            "a leading dimension is less than the number of rows");
    const auto bytes = [&](std::int64_t count) {
      return static_cast<std::size_t>(count * shape.element_bytes);
    };
    Copy request{to,
                 bytes(to_step),
                 from,
                 bytes(from_step),
                 bytes(shape.rows),
                 static_cast<std::size_t>(shape.columns),
                 CopyKind::inferred};
    if (from_step == shape.rows && to_step == shape.rows)
      request.to_pitch = request.from_pitch = request.width *= std::exchange(request.height, 1);
    copy(device, request, stream);
  });
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define VECTOR_PARAMETERS(Size) \
  Size count, Size bytes, const void *from, Size from_step, void *to, Size to_step
#define MATRIX_PARAMETERS(Size) Size rows, VECTOR_PARAMETERS(Size)
#define COPY(name, Size, PARAMETERS, height)                                      \
  LIBRARY_API(name)(PARAMETERS(Size)) {                                           \
    return copy_matrix({height, count, bytes}, from, from_step, to, to_step, {}); \
  }
#define COPY_ON_STREAM(name, Size, PARAMETERS, height)                                \
  LIBRARY_API(name)(PARAMETERS(Size), void* stream) {                                 \
    return copy_matrix({height, count, bytes}, from, from_step, to, to_step, stream); \
  }
// NOLINTEND(bugprone-macro-parentheses)

WITH_BOTH_WIDTHS(COPY, cublasSetVector, VECTOR_PARAMETERS, 1)
WITH_BOTH_WIDTHS(COPY, cublasGetVector, VECTOR_PARAMETERS, 1)
WITH_BOTH_WIDTHS(COPY, cublasSetMatrix, MATRIX_PARAMETERS, rows)
WITH_BOTH_WIDTHS(COPY, cublasGetMatrix, MATRIX_PARAMETERS, rows)
WITH_BOTH_WIDTHS(COPY_ON_STREAM, cublasSetVectorAsync, VECTOR_PARAMETERS, 1)
WITH_BOTH_WIDTHS(COPY_ON_STREAM, cublasGetVectorAsync, VECTOR_PARAMETERS, 1)
WITH_BOTH_WIDTHS(COPY_ON_STREAM, cublasSetMatrixAsync, MATRIX_PARAMETERS, rows)
WITH_BOTH_WIDTHS(COPY_ON_STREAM, cublasGetMatrixAsync, MATRIX_PARAMETERS, rows)

}  // namespace conformance::ptx::libraries::blas
