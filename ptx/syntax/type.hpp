// The types of PTX's operands.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace conformance::ptx {

struct Type {
  enum class Kind : std::uint8_t { untyped, unsigned_integer, signed_integer, real, predicate };

  Kind kind = Kind::untyped;
  /// Of one element.
  std::uint8_t bits = 32;
  std::uint8_t count = 1;
  std::uint8_t exponent_bits = 0;
  std::uint8_t fraction_bits = 0;

  constexpr unsigned bytes() const { return bits * count / 8U; }
  constexpr bool is_real() const { return kind == Kind::real; }
  constexpr bool is_signed() const { return kind == Kind::signed_integer; }
  constexpr bool is_predicate() const { return kind == Kind::predicate; }
  constexpr Type times(std::uint8_t elements) const {
    return {kind, bits, elements, exponent_bits, fraction_bits};
  }
  constexpr Type element() const { return times(1); }
  constexpr Type with_bits(unsigned width) const { return {kind, static_cast<std::uint8_t>(width)}; }
  bool operator==(const Type&) const = default;
};

namespace types {
inline constexpr Type pred{Type::Kind::predicate, 1};
inline constexpr Type b32{Type::Kind::untyped, 32};
inline constexpr Type b64{Type::Kind::untyped, 64};
inline constexpr Type u32{Type::Kind::unsigned_integer, 32};
inline constexpr Type s32{Type::Kind::signed_integer, 32};
inline constexpr Type f16{Type::Kind::real, 16, 1, 5, 10};
inline constexpr Type bf16{Type::Kind::real, 16, 1, 8, 7};
inline constexpr Type tf32{Type::Kind::real, 32, 1, 8, 10};
inline constexpr Type f32{Type::Kind::real, 32, 1, 8, 23};
inline constexpr Type f64{Type::Kind::real, 64, 1, 11, 52};
inline constexpr Type e4m3{Type::Kind::real, 8, 1, 4, 3};
inline constexpr Type e5m2{Type::Kind::real, 8, 1, 5, 2};
}  // namespace types

/// The name has no dot.
std::optional<Type> type_named(std::string_view name);

}  // namespace conformance::ptx
