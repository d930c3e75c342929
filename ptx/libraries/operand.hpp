// The matrices, vectors and scalars that a library is given.
#pragma once

#include <cstddef>
#include <cstdint>

namespace conformance::ptx::libraries {

/// The values of cudaDataType. A program may give others.
enum class DataType : int { f32 = 0, f64 = 1, f16 = 2, s8 = 3, u8 = 8, s32 = 10, u32 = 12, bf16 = 14 };

/// Zero for a type that the stand-ins lack.
constexpr std::int64_t bytes_of(DataType type) {
  using enum DataType;
  if (type == f32 || type == s32 || type == u32) return 4;
  return type == f64 ? 8 : type == f16 || type == bf16 ? 2 : type == s8 || type == u8 ? 1 : 0;
}

double read_element(DataType type, const void* from);
void write_element(DataType type, double value, void* to);

/// In device memory. Its steps count elements, and may be negative.
struct Operand {
  /// Such as "A".
  const char* name = "";
  const void* start = nullptr;
  DataType type = DataType::f32;
  std::int64_t rows = 1, columns = 1;
  std::int64_t row_step = 1, column_step = 0;
  /// From one of a batch to the next.
  std::int64_t batch_step = 0;
  /// Whether `start` has a pointer for each of a batch.
  bool is_indirect = false;

  Operand transposed() const {
    return {name, start, type, columns, rows, column_step, row_step, batch_step, is_indirect};
  }
};

/// On the host it is read during the call, and on the device when the work runs.
struct Factor {
  double value = 0;
  /// With no start for one that was on the host.
  Operand on_device{};
};

}  // namespace conformance::ptx::libraries
