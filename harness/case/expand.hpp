// From a case file to its cases: defaults merged, matrices multiplied out, variables replaced.
#pragma once

#include <string>
#include <vector>

#include <map>
#include <set>

#include "harness/json/json.hpp"

namespace conformance {

inline constexpr int case_format = 1;
inline constexpr std::size_t max_matrix_cases = 10'000;
inline constexpr std::size_t max_file_cases = 100'000;

struct ExpandedCase {
  std::string id;
  /// A case with an `op` and without `matrix` or `let`.
  Json body;
  /// The overrides that it uses.
  std::set<std::string> overridden{};
  /// Why they do not suit it, in which case `body` is its entry as written.
  std::string obstacle{};
};

/// Values that take the place of a file's variables and matrix axes of the same names.
using Overrides = std::map<std::string, Json>;

std::vector<ExpandedCase> expand_case_file(const Json& file, const Overrides& overrides = {});

}  // namespace conformance
