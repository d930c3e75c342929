// The shortcuts that a kernel's arithmetic may take, and the grades, which are names for sets of them.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>

namespace conformance {

enum class Allowance : std::uint8_t {
  fast_intrinsics,
  stored_intermediates,
  tf32,
  hardware_tanh,
  chunked_recurrence,
};

inline constexpr std::array<std::string_view, 5> allowance_names{
    "fast_intrinsics", "stored_intermediates", "tf32", "hardware_tanh", "chunked_recurrence"};

using Allowances = std::bitset<allowance_names.size()>;

/// Each grade allows all that the one before it does.
enum class Grade : std::uint8_t { strict, standard, storage, tensor_core };

inline constexpr std::array<std::string_view, 4> grade_names{"strict", "standard", "storage", "tensor_core"};

constexpr std::string_view name_of(Grade grade) { return grade_names[static_cast<std::size_t>(grade)]; }

constexpr Allowances allowances_of(Grade grade) {
  constexpr std::array<unsigned, grade_names.size()> counts{0, 1, 2, allowance_names.size()};
  return {(1ULL << counts[static_cast<std::size_t>(grade)]) - 1};
}

constexpr std::optional<Grade> grade_named(std::string_view name) {
  for (std::size_t i = 0; i < grade_names.size(); ++i) {
    if (grade_names[i] == name) return static_cast<Grade>(i);
  }
  return std::nullopt;
}

}  // namespace conformance
