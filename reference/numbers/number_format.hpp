// Element encodings. Rounding goes from float64 straight to the target, so nothing is rounded twice.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <conformance/dtype.hpp>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>

namespace conformance {

static_assert(std::endian::native == std::endian::little);

constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

/// A float type of at most 32 bits. Any other type gives float32's format.
class FloatFormat {
 public:
  constexpr explicit FloatFormat(DType dtype)
      : FloatFormat(info_of(is_float(dtype) && size_of(dtype) <= 4 ? dtype : DType::float32)) {}

  constexpr double unit_roundoff() const { return power_of_two(-fraction_bits_ - 1); }
  constexpr double smallest_normal() const { return power_of_two(1 - bias_); }
  constexpr double smallest_subnormal() const { return power_of_two(1 - bias_ - fraction_bits_); }
  constexpr double largest() const {
    return has_infinity() ? power_of_two(bias_ + 1) * (1 - unit_roundoff())
                          : power_of_two(bias_ + 2) * (1 - 2 * unit_roundoff());
  }
  constexpr bool has_infinity() const { return (infinity_ & 2) == 0; }
  constexpr bool is_nan(std::uint32_t bits) const { return (bits & ~sign_) > infinity_; }

  /// To nearest with ties to even, keeping subnormals and overflowing to infinity, or without one to the
  /// largest value.
  std::uint32_t encode(double x) const {
    const double size = std::fabs(x);
    const auto bits = std::bit_cast<std::uint64_t>(size);
    // Without branches, so that loops over it are vectorised.
    const std::uint64_t sign = sign_ & static_cast<std::uint64_t>(std::bit_cast<std::int64_t>(x) >> 63);
    const std::uint64_t normal = std::min<std::uint64_t>(nearest_steps(bits) - rebias(), infinity_);
    // Doubles from this one up are spaced like the subnormals, so the addition does the rounding.
    const auto subnormal = std::bit_cast<std::uint64_t>(size + smallest_subnormal() * 0x1p52);
    const std::uint64_t number = sign | (size >= smallest_normal() ? normal : subnormal);
    return static_cast<std::uint32_t>(std::isnan(x) ? nan_ : number);
  }

  double decode(std::uint32_t bits) const {
    const std::uint32_t magnitude = bits & ~sign_;
    auto size = std::bit_cast<double>((magnitude + rebias()) << (52 - fraction_bits_));
    if (magnitude >> fraction_bits_ == 0) [[unlikely]]
      size = magnitude * smallest_subnormal();
    if (magnitude >= infinity_) [[unlikely]] {
      if (magnitude > infinity_) return std::numeric_limits<double>::quiet_NaN();
      if (has_infinity()) size = std::numeric_limits<double>::infinity();
    }
    return std::bit_cast<double>(std::bit_cast<std::uint64_t>(size) | std::uint64_t{bits & sign_}
                                                                          << 32 << std::countl_zero(sign_));
  }

  double round(double x) const { return decode(encode(x)); }
  /// The same, without branches, for a magnitude from the smallest normal value to the largest.
  double round_normal(double x) const {
    const auto bits = std::bit_cast<std::uint64_t>(x);
    return std::bit_cast<double>(nearest_steps(bits) << (52 - fraction_bits_));
  }

  /// Whether both `low` and `high` round to `bits`, as far as that is quick to tell: not for ties or
  /// subnormals.
  bool surely_encodes(double low, double high, std::uint32_t bits) const {
    const std::uint64_t magnitude = bits & ~sign_;
    const std::uint64_t sign = std::uint64_t{bits & sign_} << 32 << std::countl_zero(sign_);
    const int dropped = 52 - fraction_bits_;
    // Half a step either way in the doubles' bits, which holds across a power of two as well.
    const std::uint64_t half = std::uint64_t{1} << (dropped - 1);
    const std::uint64_t lower_edge = (((magnitude + rebias()) << dropped) - half) | sign;
    const std::uint64_t first = std::bit_cast<std::uint64_t>(low);
    const std::uint64_t last = std::bit_cast<std::uint64_t>(high);
    const std::uint64_t smallest = std::uint64_t{1} << fraction_bits_;
    const auto within = [&](std::uint64_t x) { return static_cast<int>(x - lower_edge - 1 < 2 * half - 1); };
    const int normal = static_cast<int>(magnitude - smallest < infinity_ - smallest);
    const int zero = static_cast<int>((magnitude | (first ^ sign) | (last ^ sign)) == 0);
    return ((normal & within(first) & within(last)) | zero) != 0;
  }

  /// The position among the format's values, with -0 at -1 and +0 at 0.
  constexpr std::int64_t order(std::uint32_t bits) const {
    return static_cast<std::int64_t>(bits & ~sign_) ^ -static_cast<std::int64_t>((bits & sign_) != 0);
  }

  /// Steps from one value to another. The zeros count as one value.
  constexpr std::int64_t ulps_between(std::uint32_t a, std::uint32_t b) const {
    const std::int64_t first = a & ~sign_;
    const std::int64_t second = b & ~sign_;
    return ((a ^ b) & sign_) != 0 ? first + second : std::max(first, second) - std::min(first, second);
  }

 private:
  constexpr explicit FloatFormat(const DTypeInfo& info)
      : fraction_bits_(info.fraction_bits),
        bias_((1 << (info.exponent_bits - 1)) - 1),
        sign_(1U << (info.bits - 1)),
        infinity_(info.has_infinity ? static_cast<std::uint32_t>(2 * bias_ + 1) << fraction_bits_
                                    : sign_ - 2),
        nan_(info.has_infinity ? infinity_ | 1U << (fraction_bits_ - 1) : sign_ - 1) {}

  /// A double's bits without those that the format lacks, rounded to nearest even.
  constexpr std::uint64_t nearest_steps(std::uint64_t bits) const {
    const int dropped = 52 - fraction_bits_;
    return (bits + (std::uint64_t{1} << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  }
  constexpr std::uint64_t rebias() const {
    return static_cast<std::uint64_t>(1023 - bias_) << fraction_bits_;
  }

  int fraction_bits_;
  int bias_;
  std::uint32_t sign_;
  /// The largest magnitude that is no NaN.
  std::uint32_t infinity_;
  std::uint32_t nan_;
};

/// Element `index` of an array of `size`-byte elements, zero-extended.
inline std::uint64_t load_bits(const std::byte* data, std::size_t index, std::size_t size) {
  const auto load = [&]<class Word>(Word word) -> std::uint64_t {
    std::memcpy(&word, data + index * sizeof(Word), sizeof(Word));
    return word;
  };
  if (size == 2) return load(std::uint16_t{});
  if (size == 4) return load(std::uint32_t{});
  return size == 1 ? load(std::uint8_t{}) : load(std::uint64_t{});
}

inline void store_bits(std::byte* data, std::size_t index, std::size_t size, std::uint64_t bits) {
  const auto store = [&]<class Word>(Word) { std::memcpy(data + index * sizeof(Word), &bits, sizeof(Word)); };
  if (size == 2) return store(std::uint16_t{});
  if (size == 4) return store(std::uint32_t{});
  return size == 1 ? store(std::uint8_t{}) : store(std::uint64_t{});
}

/// For any float type.
inline std::uint64_t encode_float(DType dtype, double x) {
  return dtype == DType::float64 ? std::bit_cast<std::uint64_t>(x) : FloatFormat(dtype).encode(x);
}
inline double decode_float(DType dtype, std::uint64_t bits) {
  return dtype == DType::float64 ? std::bit_cast<double>(bits)
                                 : FloatFormat(dtype).decode(static_cast<std::uint32_t>(bits));
}

/// Calls `visit` with an unsigned integer of the type's size: its infinity, above which NaN lies, or else all
/// ones.
template <class Visitor>
auto with_word_of(DType dtype, Visitor visit) {
  const std::uint64_t top =
      is_float(dtype) ? encode_float(dtype, std::numeric_limits<double>::infinity()) : ~std::uint64_t{0};
  if (size_of(dtype) == 2) return visit(static_cast<std::uint16_t>(top));
  if (size_of(dtype) == 4) return visit(static_cast<std::uint32_t>(top));
  return size_of(dtype) == 1 ? visit(static_cast<std::uint8_t>(top)) : visit(top);
}

inline std::int64_t decode_integer(DType dtype, std::uint64_t bits) {
  const int unused = is_signed(dtype) ? 64 - info_of(dtype).bits : 0;
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

/// Whether an integer type, or bool, has this value.
inline bool holds_integer(DType dtype, std::int64_t value) {
  const int bits = dtype == DType::boolean ? 1 : info_of(dtype).bits;
  return decode_integer(dtype, static_cast<std::uint64_t>(value) & ~std::uint64_t{0} >> (64 - bits)) == value;
}

/// Of any type. An integer beyond 2^53 is rounded.
void decode_floats(DType dtype, const std::byte* elements, std::size_t count, double* to);

/// The shortest text that identifies the number.
std::string number_text(double x);
std::string element_text(DType dtype, std::uint64_t bits);
std::string bits_text(DType dtype, std::uint64_t bits);

}  // namespace conformance
