#include "reference/number_format.hpp"

#include <array>
#include <charconv>
#include <cstdio>

namespace conformance {
namespace {

template <class Float>
std::string shortest_text(Float x) {
  if (std::isnan(x)) return "nan";
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), x).ptr};
}

}  // namespace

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
