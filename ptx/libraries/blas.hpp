// What the functions of cuBLAS and cuBLASLt share. All of these throw ApiError or Refusal.
#pragma once

#include "ptx/libraries/calls.hpp"
#include "ptx/libraries/operand.hpp"

/// Defines a function for 32-bit sizes, and its twin for 64-bit ones.
#define WITH_BOTH_WIDTHS(DEFINE, name, ...) \
  DEFINE(name, int, __VA_ARGS__)            \
  DEFINE(name##_64, std::int64_t, __VA_ARGS__)

namespace conformance::ptx::libraries::blas {

inline constexpr LibraryStatus not_initialized{1, "CUBLAS_STATUS_NOT_INITIALIZED",
                                               "the library was not initialized"};
inline constexpr LibraryStatus invalid_value{7, "CUBLAS_STATUS_INVALID_VALUE",
                                             "an argument has an invalid value"};
inline constexpr LibraryStatus execution_failed{13, "CUBLAS_STATUS_EXECUTION_FAILED",
                                                "the work failed to run"};
inline constexpr LibraryStatus not_supported{15, "CUBLAS_STATUS_NOT_SUPPORTED",
                                             "the request is not supported"};

inline int answer(const std::function<void(Device&)>& work) {
  return answer_as({not_initialized, invalid_value, execution_failed}, work);
}

struct Handle {
  void* stream = nullptr;
  /// Whether scalars are in device memory.
  int pointer_mode = 0;
  /// These change nothing.
  int math_mode = 0, atomics_mode = 0, multiprocessor_target = 0, emulation_strategy = 0;
};
/// A handle of cuBLAS serves for cuBLASLt too.
Handles<Handle>& handles();

Factor factor_at(Device& device, const char* name, const void* start, DataType type, bool is_on_device);
/// `count` elements, which a negative step takes from the last to the first.
Operand vector_at(const char* name, const void* start, DataType type, std::int64_t count, std::int64_t step);
/// No work here needs one, so only its place is checked.
void check_workspace(Device& device, const void* start, std::size_t bytes, std::size_t alignment);
/// For a cublasOperation_t.
bool transposes(int operation);

/// The type in which a cublasComputeType_t adds.
DataType type_of_sums(int compute_type);
/// Whether cuBLAS has a product of such types.
bool has_product(DataType sums, DataType a, DataType b, DataType result);

}  // namespace conformance::ptx::libraries::blas
