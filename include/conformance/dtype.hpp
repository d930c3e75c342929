// Element types and their DLPack form.
#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace conformance {

enum class DType : std::uint8_t {
  float32,
  float16,
  bfloat16,
  float64,
  int8,
  uint8,
  int32,
  int64,
  int16,
  boolean,
  float8_e4m3,
  float8_e5m2
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  std::uint8_t code;  ///< DLPack's.
  std::uint8_t bits;
  /// Both are 0 for an integer.
  std::uint8_t exponent_bits = 0;
  std::uint8_t fraction_bits = 0;
  std::string_view in_safetensors{};
  std::string_view in_numpy{};
  std::array<std::string_view, 3> aliases{};
  /// The relative tolerance that torch.testing.assert_close uses by default.
  double usual_tolerance = 0;
  /// Of a float type. Without one, it has a single NaN of each sign and rounding saturates.
  bool has_infinity = true;
};

// DLPack's codes since its versions 0.8 and 1.1, which an installed header may lack.
inline constexpr std::uint8_t dlpack_bool = 6;
inline constexpr std::uint8_t dlpack_float8_e4m3 = 10;
inline constexpr std::uint8_t dlpack_float8_e5m2 = 12;

/// In the order of DType. NumPy has no bfloat16 or e4m3, and ml_dtypes saves them as opaque bytes.
inline constexpr std::array all_dtypes{
    DTypeInfo{
        DType::float32, "float32", kDLFloat, 32, 8, 23, "F32", "f4", {"fp32", "float", "single"}, 1.3e-6},
    DTypeInfo{DType::float16, "float16", kDLFloat, 16, 5, 10, "F16", "f2", {"fp16", "half"}, 1e-3},
    DTypeInfo{DType::bfloat16, "bfloat16", kDLBfloat, 16, 8, 7, "BF16", "V2", {}, 1.6e-2},
    DTypeInfo{DType::float64, "float64", kDLFloat, 64, 11, 52, "F64", "f8", {"fp64", "double"}, 1e-7},
    DTypeInfo{DType::int8, "int8", kDLInt, 8, 0, 0, "I8", "i1"},
    DTypeInfo{DType::uint8, "uint8", kDLUInt, 8, 0, 0, "U8", "u1"},
    DTypeInfo{DType::int32, "int32", kDLInt, 32, 0, 0, "I32", "i4"},
    DTypeInfo{DType::int64, "int64", kDLInt, 64, 0, 0, "I64", "i8", {"long"}},
    DTypeInfo{DType::int16, "int16", kDLInt, 16, 0, 0, "I16", "i2", {"short"}},
    DTypeInfo{DType::boolean, "bool", dlpack_bool, 8, 0, 0, "BOOL", "b1", {"boolean"}},
    DTypeInfo{DType::float8_e4m3,
              "float8_e4m3fn",
              dlpack_float8_e4m3,
              8,
              4,
              3,
              "F8_E4M3",
              "V1",
              {"float8_e4m3", "fp8_e4m3", "e4m3"},
              0,
              false},
    DTypeInfo{DType::float8_e5m2,
              "float8_e5m2",
              dlpack_float8_e5m2,
              8,
              5,
              2,
              "F8_E5M2",
              "f1",
              {"fp8_e5m2", "e5m2"}},
};

constexpr const DTypeInfo& info_of(DType dtype) { return all_dtypes[static_cast<std::size_t>(dtype)]; }
constexpr std::string_view name_of(DType dtype) { return info_of(dtype).name; }
constexpr std::size_t size_of(DType dtype) { return info_of(dtype).bits / 8U; }
constexpr bool is_float(DType dtype) { return info_of(dtype).exponent_bits > 0; }
constexpr bool is_signed(DType dtype) { return is_float(dtype) || info_of(dtype).code == kDLInt; }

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
