// Random cases from the operators' own rules, valid and nearly valid.
#pragma once

#include "harness/case/selection.hpp"

namespace conformance {

struct Exploration {
  std::uint64_t seed = 0;
  /// By operator: the features that cases may use.
  std::map<std::string, std::vector<std::string>> features{};
  /// For a kernel that validates nothing.
  bool valid_only = false;
};

/// `count` cases, shared out among those of `operators` that the selection can mean. Each depends only on the
/// exploration, its operator and its number. Throws UsageError.
std::vector<Case> explore(std::vector<std::string> operators, const Selection& selection, std::int64_t count,
                          const Exploration& exploration);

/// Another case under the same id, in place of one that was outside a kernel's domain. Attempts count from 1.
Case draw_again(const Case& item, int attempt, const Exploration& exploration);

/// The same for a domain that chance does not hit: the call of one of `models`, with other values. Empty if
/// none is a single valid call of that operator.
std::optional<Case> draw_like(const Case& item, int attempt, const std::vector<Case>& models,
                              const Exploration& exploration);

/// The number in an explored case's id.
std::int64_t explored_number(const std::string& id);

}  // namespace conformance
