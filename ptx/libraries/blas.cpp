#include "ptx/libraries/blas.hpp"

#include <fmt/core.h>

namespace conformance::ptx::libraries::blas {

Handles<Handle>& handles() {
  static auto* const all =
      new Handles<Handle>("the handle was never made, or has been destroyed", Status::invalid_handle);
  return *all;
}

Factor factor_at(Device& device, const char* name, const void* start, DataType type, bool is_on_device) {
  require(start != nullptr, "a scalar's pointer is null");
  if (is_on_device) return {0, {name, start, type}};
  reach_on_host(device, start, static_cast<std::size_t>(bytes_of(type)), false);
  return {read_element(type, start)};
}

Operand vector_at(const char* name, const void* start, DataType type, std::int64_t count, std::int64_t step) {
  const std::int64_t first = step < 0 ? (1 - count) * step : 0;
  return {name, static_cast<const std::byte*>(start) + first * bytes_of(type), type, count, 1, step};
}

void check_workspace(Device& device, const void* start, std::size_t bytes, std::size_t alignment) {
  const auto address = reinterpret_cast<std::uint64_t>(start);
  if (start == nullptr || bytes == 0) return;
  if (address % alignment != 0)
    throw Refusal(invalid_value, fmt::format("the workspace is not aligned to {} bytes", alignment));
  const Area* const area = device.memory.allocation_at(address);
  // A graph's own memory is there only while it runs.
  require(area != nullptr ? area->holds(address, bytes) : device.heap.is_reserved(start),
          "the workspace does not lie in one allocation");
}

bool transposes(int operation) {
  require(operation >= 0 && operation <= 2,
          "an operation is none of CUBLAS_OP_N, CUBLAS_OP_T and CUBLAS_OP_C");
  return operation != 0;
}

DataType type_of_sums(int compute_type) {
  using enum DataType;
  // The first four are cudaDataTypes, which cuBLAS took before it had a type for this.
  static const std::map<int, DataType> types{{0, f32},  {1, f64},  {2, f16},  {10, s32}, {64, f16}, {65, f16},
                                             {68, f32}, {69, f32}, {70, f64}, {71, f64}, {72, s32}, {73, s32},
                                             {74, f32}, {75, f32}, {77, f32}, {78, f32}, {79, f64}};
  if (!types.contains(compute_type)) lack(fmt::format("the compute type {}", compute_type));
  return types.at(compute_type);
}

bool has_product(DataType sums, DataType a, DataType b, DataType result) {
  using enum DataType;
  for (const DataType type : {a, b, result}) {
    if (bytes_of(type) == 0) lack(fmt::format("the cudaDataType {}", static_cast<int>(type)));
  }
  if (a != b) return false;
  if (sums == s32 && a == s8 && result == s8) lack("results in 8-bit integers");
  if (sums != f32) return result == sums && a == (sums == s32 ? s8 : sums);
  return a == f16 || a == bf16 ? result == a || result == f32 : (a == f32 || a == s8) && result == f32;
}

}  // namespace conformance::ptx::libraries::blas
