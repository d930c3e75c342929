#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace conformance {

/// Each grade allows all that the one before it does.
enum class Grade : std::uint8_t { strict, standard, storage, tensor_core };

inline constexpr std::array<std::string_view, 4> grade_names{"strict", "standard", "storage", "tensor_core"};

constexpr std::string_view name_of(Grade grade) { return grade_names[static_cast<std::size_t>(grade)]; }

constexpr std::optional<Grade> grade_named(std::string_view name) {
  for (std::size_t i = 0; i < grade_names.size(); ++i) {
    if (grade_names[i] == name) return static_cast<Grade>(i);
  }
  return std::nullopt;
}

}  // namespace conformance
