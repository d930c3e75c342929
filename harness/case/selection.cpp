#include "harness/case/selection.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "harness/support/names.hpp"
#include "harness/support/usage_error.hpp"

namespace conformance {
namespace {

/// Marks the cases that `pattern` means, and says whether there are any.
bool mark_matches(const std::vector<Case>& cases, const std::string& pattern, std::vector<bool>& marks) {
  const std::array<std::function<bool(const std::string&)>, 4> readings{
      [&](const std::string& id) { return id == pattern; },
      [&](const std::string& id) { return fnmatch(pattern.c_str(), id.c_str(), 0) == 0; },
      [&](const std::string& id) { return id.starts_with(pattern + '/') || id.starts_with(pattern + ','); },
      [&](const std::string& id) { return !pattern.empty() && id.starts_with(pattern); }};
  for (const auto& matches : readings) {
    bool found = false;
    for (std::size_t i = 0; i < cases.size(); ++i) {
      if (matches(cases[i].id)) marks[i] = found = true;
    }
    if (found) return true;
  }
  return false;
}

/// The ids, cut to as many parts as `pattern` has.
std::vector<std::string> comparable_ids(const std::vector<Case>& cases, const std::string& pattern) {
  std::set<std::string> ids;
  for (const Case& item : cases) {
    std::size_t end = item.id.find('/');
    for (auto parts = std::ranges::count(pattern, '/'); parts > 0 && end != std::string::npos; --parts) {
      end = item.id.find('/', end + 1);
    }
    ids.insert(item.id.substr(0, end));
  }
  return {ids.begin(), ids.end()};
}

}  // namespace

std::set<std::string> ids_matching(const std::vector<Case>& cases, const std::string& pattern) {
  std::vector<bool> marks(cases.size());
  mark_matches(cases, pattern, marks);
  std::set<std::string> ids;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (marks[i]) ids.insert(cases[i].id);
  }
  return ids;
}

std::vector<Case> select_cases(std::vector<Case> cases, const Selection& selection) {
  std::vector<bool> wanted(cases.size(), selection.patterns.empty());
  std::vector<bool> excluded(cases.size());
  for (const std::string& pattern : selection.patterns) {
    if (!mark_matches(cases, pattern, wanted)) {
      throw UsageError("no case selected: " + unknown_name("case", pattern, comparable_ids(cases, pattern)));
    }
  }
  for (const std::string& pattern : selection.excluded_patterns) mark_matches(cases, pattern, excluded);

  std::set<std::string> known_tags;
  for (const Case& item : cases) known_tags.insert(item.tags.begin(), item.tags.end());
  for (const std::string& tag : selection.tags) {
    if (!known_tags.contains(tag)) {
      throw UsageError("no case selected: " +
                       unknown_name("tag", tag, {known_tags.begin(), known_tags.end()}));
    }
  }

  std::vector<Case> selected;
  selected.reserve(static_cast<std::size_t>(std::ranges::count(wanted, true)));
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const auto has = [&](const std::string& tag) { return cases[i].has_tag(tag); };
    if (wanted[i] && !excluded[i] && (selection.tags.empty() || std::ranges::any_of(selection.tags, has)) &&
        std::ranges::none_of(selection.skipped_tags, has)) {
      selected.push_back(std::move(cases[i]));
    }
  }
  if (selected.empty()) throw UsageError("no case selected: the filters together leave nothing");
  return selected;
}

}  // namespace conformance
