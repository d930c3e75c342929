#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/case/case.hpp"

namespace conformance {

struct Selection {
  std::vector<std::string> patterns;
  std::vector<std::string> excluded_patterns;
  std::vector<std::string> tags;
  std::vector<std::string> skipped_tags;
};

/// A pattern takes the first of these that matches anything: the exact id, a glob, a prefix that ends where a
/// part of the id does, any prefix. Throws UsageError if a wanted pattern or tag matches nothing.
std::vector<Case> select_cases(std::vector<Case> cases, const Selection& selection);

/// Those of `cases` that one pattern means.
std::set<std::string> ids_matching(const std::vector<Case>& cases, const std::string& pattern);

}  // namespace conformance
