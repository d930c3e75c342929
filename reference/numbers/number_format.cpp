#include "reference/numbers/number_format.hpp"

#include <array>
#include <charconv>
#include <cstdio>

#include "reference/numbers/vectorised.hpp"

namespace conformance {
namespace {

template <class Float>
std::string shortest_text(Float x) {
  if (std::isnan(x)) return "nan";
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), x).ptr};
}

}  // namespace

CONFORMANCE_VECTORISED void decode_floats(DType dtype, const std::byte* elements, std::size_t count,
                                          double* __restrict to) {
  if (dtype == DType::float32) {
    for (std::size_t i = 0; i < count; ++i) {
      to[i] = std::bit_cast<float>(static_cast<std::uint32_t>(load_bits(elements, i, 4)));
    }
  } else if (dtype == DType::bfloat16) {
    for (std::size_t i = 0; i < count; ++i) {
      to[i] = std::bit_cast<float>(static_cast<std::uint32_t>(load_bits(elements, i, 2)) << 16);
    }
  } else if (dtype != DType::float16) {
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t bits = load_bits(elements, i, size_of(dtype));
      to[i] = is_float(dtype) ? decode_float(dtype, bits) : static_cast<double>(decode_integer(dtype, bits));
    }
  } else {
    for (std::size_t i = 0; i < count; ++i) {
      const auto bits = static_cast<std::uint32_t>(load_bits(elements, i, 2));
      const std::uint32_t magnitude = bits & 0x7FFF;
      const auto subnormal =
          std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
      const std::uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7C00 ? 224U : 112U) << 23);
      to[i] = std::bit_cast<float>((bits & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
    }
  }
}

std::string number_text(double x) { return shortest_text(x); }

std::string element_text(DType dtype, std::uint64_t bits) {
  if (!is_float(dtype)) return std::to_string(decode_integer(dtype, bits));
  const double x = decode_float(dtype, bits);
  return dtype == DType::float64 ? shortest_text(x) : shortest_text(static_cast<float>(x));
}

std::string bits_text(DType dtype, std::uint64_t bits) {
  std::array<char, 20> text{};
  std::snprintf(text.data(), text.size(), "0x%0*llX", info_of(dtype).bits / 4,
                static_cast<unsigned long long>(bits));
  return text.data();
}

}  // namespace conformance
