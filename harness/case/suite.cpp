#include "harness/case/suite.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <numeric>
#include <set>
#include <unordered_map>

#include "harness/support/names.hpp"
#include "harness/support/parallel.hpp"

namespace conformance {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> files_at(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return {path};
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(path, fs::directory_options::follow_directory_symlink), end;
       entry != end; ++entry) {
    if (!may_hold_cases(*entry)) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      files.push_back(entry->path());
    }
  }
  if (files.empty()) throw UsageError(fmt::format("{}: this folder has no .json case files", path.string()));
  std::ranges::sort(files);
  return files;
}

/// The file is known to be valid as written, so any error comes from the overrides.
Case parse_overridden(const ExpandedCase& expanded, const fs::path& file) {
  Case item;
  item.obstacle = expanded.obstacle;
  if (!expanded.overridden.empty() && expanded.body.find("expected") != nullptr)
    item.obstacle = "it states its results";
  try {
    if (item.obstacle.empty()) item = parse_case(expanded, file);
  } catch (const InputError& error) {
    item.obstacle = error.what();
  }
  item.overridden = expanded.overridden;
  if (item.obstacle.empty()) return item;
  item.id = expanded.id;
  item.op = expanded.id.substr(0, expanded.id.find('/'));
  item.file = file;
  item.body = expanded.body;
  if (const Json* tags = expanded.body.find("tags")) {
    for (const Json::Member& tag : tags->members()) item.tags.push_back(tag.value.as_string("a tag"));
  }
  return item;
}

void refuse_unused(const Overrides& overrides, const std::vector<Case>& cases) {
  for (const auto& entry : overrides) {
    if (std::ranges::none_of(cases, [&](const Case& item) { return item.overridden.contains(entry.first); }))
      throw UsageError(fmt::format("--let: no case uses a variable \"{}\"", entry.first));
  }
}

}  // namespace

bool may_hold_cases(const fs::directory_entry& entry) {
  const std::string name = lower_case(entry.path().filename().string());
  if (name.starts_with('.')) return false;
  return entry.is_directory() ||
         ((name.ends_with(".json") || name.ends_with(".jsonc")) && !name.ends_with(".schema.json"));
}

std::vector<std::string> ids_of(const std::vector<Case>& cases) {
  std::vector<std::string> ids;
  ids.reserve(cases.size());
  for (const Case& item : cases) ids.push_back(item.id);
  return ids;
}

std::string read_text(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw UsageError(fmt::format("{}: cannot read it: {}", file.string(), std::strerror(errno)));
  std::string text;
  std::array<char, 1 << 14> block{};
  while (stream.read(block.data(), block.size()).gcount() > 0) {
    text.append(block.data(), static_cast<std::size_t>(stream.gcount()));
    if (text.size() > max_case_file_bytes) {
      throw UsageError(fmt::format(
          "{}: a case file may have at most 16 MiB; keep large tensors in .safetensors or .npy files",
          file.string()));
    }
  }
  return text;
}

std::vector<Case> load_case_text(std::string_view text, const fs::path& file, const Overrides& overrides) {
  std::string context;
  try {
    std::vector<Case> cases;
    const std::vector<ExpandedCase> all = expand_case_file(parse_json(text));
    cases.reserve(all.size());
    for (const ExpandedCase& expanded : all) {
      context = expanded.id;
      cases.push_back(parse_case(expanded, file));
    }
    if (overrides.empty()) return cases;
    context.clear();
    cases.clear();
    for (const ExpandedCase& expanded : expand_case_file(parse_json(text), overrides))
      cases.push_back(parse_overridden(expanded, file));
    return cases;
  } catch (const InputError& error) {
    throw UsageError(fmt::format("{}:{}: {}{}", file.string(), error.line, error.what(),
                                 context.empty() ? "" : " (in case " + context + ")"));
  }
}

std::vector<Case> load_cases(const std::vector<fs::path>& paths, const Overrides& overrides) {
  struct Loaded {
    fs::path file;
    std::vector<Case> cases{};
    std::exception_ptr failure{};
  };
  std::vector<Loaded> files;
  std::set<fs::path> seen;
  for (const fs::path& path : paths) {
    for (const fs::path& file : files_at(path)) {
      std::error_code no_real_path;
      const fs::path real_path = fs::canonical(file, no_real_path);
      if (seen.insert(no_real_path ? file : real_path).second) files.push_back({file});
    }
  }
  parallel_for(std::ssize(files), std::min(processor_count(), 8), [&](std::int64_t i) {
    Loaded& own = files[static_cast<std::size_t>(i)];
    try {
      own.cases = load_case_text(read_text(own.file), own.file, overrides);
    } catch (...) {
      own.failure = std::current_exception();  // So that the first file's is the one reported.
    }
  });

  std::vector<Case> cases;
  cases.reserve(std::accumulate(files.begin(), files.end(), std::size_t{0},
                                [](std::size_t sum, const Loaded& own) { return sum + own.cases.size(); }));
  std::unordered_map<std::string, std::size_t> positions;
  for (Loaded& own : files) {
    if (own.failure) std::rethrow_exception(own.failure);
    for (Case& item : own.cases) {
      if (const auto [first, is_new] = positions.emplace(item.id, cases.size()); !is_new) {
        const Case& other = cases[first->second];
        throw UsageError(fmt::format("{}:{}: duplicate case id \"{}\", first defined at {}:{}",
                                     own.file.string(), item.body.line(), item.id, other.file.string(),
                                     other.body.line()));
      }
      cases.push_back(std::move(item));
    }
  }
  refuse_unused(overrides, cases);
  return cases;
}

}  // namespace conformance
