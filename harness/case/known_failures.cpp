#include "harness/case/known_failures.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

#include "harness/case/suite.hpp"
#include "harness/support/names.hpp"

namespace conformance {
namespace {

// Unlike --case, never a part of a name: an entry must not come to cover a case that is added later by
// chance.
bool matches(const std::string& pattern, const std::string& id) {
  return id == pattern || id.starts_with(pattern + '/') || id.starts_with(pattern + ',') ||
         fnmatch(pattern.c_str(), id.c_str(), 0) == 0;
}

std::vector<std::string> one_or_many(const Json* value, const char* what) {
  if (value == nullptr) return {};
  if (!value->is(Json::Kind::array)) return {value->as_string(what)};
  std::vector<std::string> items;
  for (const Json::Member& item : value->members()) items.push_back(item.value.as_string(what));
  return items;
}

}  // namespace

bool KnownFailures::Entry::covers(const std::string& id) const {
  const auto is_this = [&](const std::string& pattern) { return matches(pattern, id); };
  return std::ranges::any_of(patterns, is_this) && std::ranges::none_of(exceptions, is_this);
}

KnownFailures::KnownFailures(const std::filesystem::path& file, const std::vector<std::string>& ids,
                             const std::vector<std::string>& backends) {
  try {
    const Json root = parse_json(read_text(file));
    root.allow_keys("a known-failures file", {"format", "description", "failures"});
    if (root.at("format").as_integer("format") != 1) root.at("format").fail("this release reads format 1");
    for (const Json::Member& member : root.at("failures").as_array("failures")) {
      const Json& json = member.value;
      json.allow_keys("a known failure", {"case", "except", "check", "reason", "backend", "sometimes"});
      const Json* backend = json.find("backend");
      const Entry& entry = entries_.emplace_back(Entry{
          one_or_many(&json.at("case"), "case"), one_or_many(json.find("except"), "except"),
          json.find("check") != nullptr ? std::optional(one_or_many(json.find("check"), "check"))
                                        : std::nullopt,
          json.at("reason").as_string("reason"), backend != nullptr ? backend->as_string("backend") : "",
          json.find("sometimes") != nullptr && json.at("sometimes").as_bool("sometimes")});
      if (entry.reason.empty()) json.at("reason").fail("reason is empty");
      if (backend != nullptr && !backends.empty() && std::ranges::count(backends, entry.backend) == 0) {
        backend->fail(unknown_name("backend", entry.backend, backends));
      }
      for (const char* key : {"case", "except"}) {
        for (const std::string& pattern : one_or_many(json.find(key), key)) {
          if (std::ranges::any_of(ids, [&](const std::string& id) { return matches(pattern, id); })) continue;
          stale_.push_back(fmt::format("{} ({}:{})", pattern, file.string(), json.at(key).line()));
        }
      }
    }
  } catch (const InputError& error) {
    throw UsageError(fmt::format("{}:{}: {}", file.string(), error.line, error.what()));
  }
}

void KnownFailures::apply(CaseResult& result, const std::string& backend) const {
  std::vector<const Entry*> own;
  for (const Entry& entry : entries_) {
    if ((entry.backend.empty() || entry.backend == backend) && entry.covers(result.id)) own.push_back(&entry);
  }
  if (result.status == Status::pass) {
    const auto certain = std::ranges::find(own, false, &Entry::sometimes);
    if (certain == own.end()) return;
    result.status = Status::xpass;
    result.message = "it passes, but is listed as a known failure: " + (*certain)->reason;
  }
  if (result.status != Status::fail) return;

  const Entry* first = nullptr;
  for (const Check& check : result.checks) {
    if (check.status != Status::fail) continue;
    const auto excuse = std::ranges::find_if(own, [&](const Entry* entry) {
      return !entry->checks || std::ranges::count(*entry->checks, check.name) > 0;
    });
    if (excuse == own.end()) return;
    if (first == nullptr) first = *excuse;
  }
  if (first == nullptr) return;
  result.status = Status::xfail;
  result.message = first->reason;
}

}  // namespace conformance
