// cuBLAS's routines of level 1.
#include "ptx/libraries/blas.hpp"
#include "ptx/libraries/work.hpp"

namespace conformance::ptx::libraries::blas {
namespace {

using enum DataType;
constexpr const char* what = "a call of cuBLAS";
constexpr auto in_place = LibraryWork::Sharing::in_place;

/// y = alpha x, plus y itself if it `adds`. Without `alpha`, that is one.
int combine(const void* handle, std::optional<const void*> alpha, const Operand& x, const Operand& y,
            bool adds) {
  return answer([&](Device& device) {
    const Handle& own = handles().at(handle);
    if (x.rows <= 0) return;
    const Factor factor =
        alpha ? factor_at(device, "alpha", *alpha, x.type, own.pointer_mode != 0) : Factor{1};
    const auto sharing =
        x.start == y.start && x.row_step == y.row_step ? in_place : LibraryWork::Sharing::apart;
    LibraryWork::submit(device, own.stream, what, [=](LibraryWork& work) {
      const double scale = work.load(factor);
      if (adds && scale == 0) return;
      Eigen::MatrixXd values = scale * work.load(x, sharing);
      if (adds) values += work.load(y, in_place);
      work.store(y, values);
    });
  });
}

/// With scalars on the host, the call waits for its result.
int reduce(const void* handle, const Operand& x, void* result,
           const std::function<double(LibraryWork&)>& compute) {
  return answer([&](Device& device) {
    const Handle& own = handles().at(handle);
    require(result != nullptr, "the place for its result is null");
    const auto value = std::make_shared<double>();
    const std::optional<Operand> on_device =
        own.pointer_mode != 0 ? std::optional(Operand{"the result", result, x.type}) : std::nullopt;
    LibraryWork::submit(device, own.stream, what, [=, is_empty = x.rows <= 0](LibraryWork& work) {
      *value = is_empty ? 0 : compute(work);
      if (on_device) work.store(*on_device, Eigen::MatrixXd::Constant(1, 1, *value));
    });
    if (on_device) return;
    device.streams.finish(stream_of(device, own.stream));
    reach_on_host(device, result, static_cast<std::size_t>(bytes_of(x.type)), true);
    write_element(x.type, *value, result);
  });
}

int dot(const void* handle, const Operand& x, const Operand& y, void* result) {
  return reduce(handle, x, result,
                [=](LibraryWork& work) { return work.load(x).cwiseProduct(work.load(y)).sum(); });
}
int euclidean_norm(const void* handle, const Operand& x, void* result) {
  return reduce(handle, x, result, [=](LibraryWork& work) { return work.load(x).col(0).stableNorm(); });
}
int sum_of_magnitudes(const void* handle, const Operand& x, void* result) {
  return reduce(handle, x, result, [=](LibraryWork& work) { return work.load(x).cwiseAbs().sum(); });
}

/// A routine of one vector takes it as empty unless its step is positive.
Operand only_vector(const void* start, DataType type, std::int64_t count, std::int64_t step) {
  return vector_at("x", start, type, step > 0 ? count : 0, step);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BOTH_VECTORS(type) vector_at("x", x, type, n, incx), vector_at("y", y, type, n, incy)
#define AXPY(name, Size, type)                                                                   \
  LIBRARY_API(name)(void* handle, Size n, void* alpha, void* x, Size incx, void* y, Size incy) { \
    return combine(handle, alpha, BOTH_VECTORS(type), true);                                     \
  }
#define COPY(name, Size, type)                                                      \
  LIBRARY_API(name)(void* handle, Size n, void* x, Size incx, void* y, Size incy) { \
    return combine(handle, std::nullopt, BOTH_VECTORS(type), false);                \
  }
#define SCAL(name, Size, type)                                               \
  LIBRARY_API(name)(void* handle, Size n, void* alpha, void* x, Size incx) { \
    const Operand vector = only_vector(x, type, n, incx);                    \
    return combine(handle, alpha, vector, vector, false);                    \
  }
#define DOT(name, Size, type)                                                                     \
  LIBRARY_API(name)(void* handle, Size n, void* x, Size incx, void* y, Size incy, void* result) { \
    return dot(handle, BOTH_VECTORS(type), result);                                               \
  }
#define NORM(name, Size, type, norm)                                          \
  LIBRARY_API(name)(void* handle, Size n, void* x, Size incx, void* result) { \
    return norm(handle, only_vector(x, type, n, incx), result);               \
  }
#define OF_ONE_TYPE(letter, type)                                       \
  WITH_BOTH_WIDTHS(AXPY, cublas##letter##axpy_v2, type)                 \
  WITH_BOTH_WIDTHS(COPY, cublas##letter##copy_v2, type)                 \
  WITH_BOTH_WIDTHS(SCAL, cublas##letter##scal_v2, type)                 \
  WITH_BOTH_WIDTHS(DOT, cublas##letter##dot_v2, type)                   \
  WITH_BOTH_WIDTHS(NORM, cublas##letter##nrm2_v2, type, euclidean_norm) \
  WITH_BOTH_WIDTHS(NORM, cublas##letter##asum_v2, type, sum_of_magnitudes)
// NOLINTEND(bugprone-macro-parentheses)

OF_ONE_TYPE(S, f32)
OF_ONE_TYPE(D, f64)

}  // namespace conformance::ptx::libraries::blas
