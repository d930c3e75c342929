// Random cases from the operators' own rules, valid and nearly valid.
#pragma once

#include "harness/case/selection.hpp"

namespace conformance {

/// `count` cases, shared out among those of `operators` that the selection can mean. Each depends only on the
/// seed, its operator and its number. Throws UsageError.
std::vector<Case> explore(std::vector<std::string> operators, const Selection& selection, std::int64_t count,
                          std::uint64_t seed);

/// The number in an explored case's id.
std::int64_t explored_number(const std::string& id);

}  // namespace conformance
