// Element types and their DLPack form.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace conformance {

enum class DType : std::uint8_t { float32, float16, bfloat16, float64, int8, uint8, int32, int64 };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  std::uint8_t code;
  std::uint8_t bits;
};

inline constexpr std::array<DTypeInfo, 8> all_dtypes{{
    {DType::float32, "float32", kDLFloat, 32},
    {DType::float16, "float16", kDLFloat, 16},
    {DType::bfloat16, "bfloat16", kDLBfloat, 16},
    {DType::float64, "float64", kDLFloat, 64},
    {DType::int8, "int8", kDLInt, 8},
    {DType::uint8, "uint8", kDLUInt, 8},
    {DType::int32, "int32", kDLInt, 32},
    {DType::int64, "int64", kDLInt, 64},
}};

constexpr const DTypeInfo& info_of(DType dtype) { return all_dtypes[static_cast<std::size_t>(dtype)]; }
constexpr std::string_view name_of(DType dtype) { return info_of(dtype).name; }
constexpr std::size_t size_of(DType dtype) { return info_of(dtype).bits / 8U; }
constexpr bool is_float(DType dtype) { return dtype <= DType::float64; }

/// The three types that a contract's T stands for.
constexpr bool is_kernel_float(DType dtype) { return dtype <= DType::bfloat16; }

constexpr DLDataType to_dlpack(DType dtype) { return {info_of(dtype).code, info_of(dtype).bits, 1}; }

constexpr std::optional<DType> from_dlpack(DLDataType type) {
  for (const DTypeInfo& info : all_dtypes) {
    if (info.code == type.code && info.bits == type.bits && type.lanes == 1) return info.dtype;
  }
  return std::nullopt;
}

}  // namespace conformance
