#include "reports/merge.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace conformance {
namespace {

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw std::runtime_error("cannot merge: " + fmt::format(format, std::forward<Arguments>(arguments)...));
}

std::map<std::string, std::string> conditions_of(const RunInfo& run) {
  std::map<std::string, std::string> conditions{
      {"backend", run.backend},
      {"device", run.device},
      {"implementation", run.impl},
      {"precision", run.precision},
      {"seed", std::to_string(run.seed)},
      {"number of shards", std::to_string(run.shard->count)},
      {"selection of cases", fmt::format("{} cases with the digest {}", run.shard->cases, run.shard->digest)},
      {"profile", run.profile},
      {"variables", fmt::format("{}", run.variables)},
      // A case names its kernels by their places in this list.
      {"list of kernels", fmt::format("{} with the digest {:x}", run.kernels.size(),
                                      std::hash<std::string>()(fmt::format("{}", run.kernels)))},
      {"versions", ""}};
  for (const auto& [name, version] : run.versions) {
    conditions["versions"] += fmt::format("{} {}; ", name, version);
  }
  for (const auto& [op, grade] : run.precisions) conditions["precision"] += fmt::format(", {}={}", op, grade);
  return conditions;
}

void check_shards(const std::vector<NamedReport>& shards) {
  std::map<std::int64_t, std::string> files;
  for (const auto& [file, report] : shards) {
    const std::optional<Shard>& shard = report.run.shard;
    if (!shard && !report.run.complete) refuse("{} is from a run that ended before it had any results", file);
    if (!shard) refuse("{} is not a shard: it was run without --shard", file);
    if (shard->index < 0 || shard->index >= shard->count || shard->positions.size() != report.cases.size()) {
      refuse("{} does not hold the cases that it lists", file);
    }
    for (const auto& [name, value] : conditions_of(report.run)) {
      const std::string first = conditions_of(shards.front().report.run).at(name);
      if (value != first) {
        refuse("the {} differs: {} has {}, and {} has {}", name, shards.front().file, first, file, value);
      }
    }
    if (const auto [other, is_new] = files.emplace(shard->index, file); !is_new) {
      refuse("shard {} is given twice, in {} and {}", shard->index, other->second, file);
    }
  }
  const std::int64_t count = shards.front().report.run.shard->count;
  std::vector<std::int64_t> missing;
  for (std::int64_t index = 0; index < count && missing.size() < 20; ++index) {
    if (!files.contains(index)) missing.push_back(index);
  }
  if (!missing.empty()) refuse("of {} shards, these are missing: {}", count, fmt::join(missing, ", "));
}

}  // namespace

Report merge_shards(std::vector<NamedReport> shards) {
  check_shards(shards);
  Report merged{shards.front().report.run, {}};
  std::map<std::int64_t, CaseResult*> by_position;
  std::map<std::string, RequestedCases> requested;
  for (auto& [file, report] : shards) {
    for (const RequestedCases& part : report.run.requested) {
      requested.try_emplace(part.pattern, RequestedCases{part.pattern})
          .first->second.add(part.ran, part.obstacle);
    }
    add_lines(merged.run.lines, report.run.lines);
    merged.run.started = std::min(merged.run.started, report.run.started);
    merged.run.seconds = std::max(merged.run.seconds, report.run.seconds);
    merged.run.complete = merged.run.complete && report.run.complete;
    for (std::size_t i = 0; i < report.cases.size(); ++i) {
      if (!by_position.emplace(report.run.shard->positions[i], &report.cases[i]).second) {
        refuse("{} repeats {}", file, report.cases[i].id);
      }
    }
  }
  if (std::ssize(by_position) != merged.run.shard->cases) {
    refuse("the shards hold {} of {} cases", by_position.size(), merged.run.shard->cases);
  }
  for (const auto& [position, result] : by_position) merged.cases.push_back(std::move(*result));
  merged.run.shard.reset();
  merged.run.requested.clear();
  for (const auto& [pattern, part] : requested) merged.run.requested.push_back(part);
  return merged;
}

}  // namespace conformance
