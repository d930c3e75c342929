#include "harness/workers/sharding.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <queue>
#include <sstream>

#include "harness/support/usage_error.hpp"

namespace conformance {
namespace {

std::int64_t whole_number(std::string_view text, const std::string& what) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) {
    throw UsageError(fmt::format("--shard: {} is \"{}\", not a whole number", what, text));
  }
  return value;
}

std::optional<std::int64_t> variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0' ? std::optional(whole_number(text, name)) : std::nullopt;
}

// A stated count takes the task's id as it is, so that one failed task can be resubmitted alone.
Shard from_scheduler(std::optional<std::int64_t> count) {
  if (const auto task = variable("SLURM_ARRAY_TASK_ID")) {
    if (count) return {*task, *count};
    const std::int64_t first = variable("SLURM_ARRAY_TASK_MIN").value_or(0);
    const std::int64_t step = std::max<std::int64_t>(variable("SLURM_ARRAY_TASK_STEP").value_or(1), 1);
    count = variable("SLURM_ARRAY_TASK_COUNT");
    const auto last = variable("SLURM_ARRAY_TASK_MAX");
    if (!count || (last && (*last - first) / step + 1 != *count)) {
      throw UsageError("--shard auto needs a Slurm array without gaps; otherwise give the count, as auto/N");
    }
    return {(*task - first) / step, *count};
  }
  const auto index = variable("JOB_COMPLETION_INDEX");
  if (!index) {
    throw UsageError("--shard auto needs SLURM_ARRAY_TASK_ID or JOB_COMPLETION_INDEX, and neither is set");
  }
  if (!count) throw UsageError("Kubernetes does not tell a pod how many there are: give --shard auto/N");
  return {*index, *count};
}

}  // namespace

double cost_of(const Case& item) {
  double elements = 0;
  for (const TensorDefinition& input : item.inputs) {
    const std::int64_t of_a_step = input.spec.size() / (input.per_step ? item.steps : 1);
    if (input.memory != Memory::none) elements += static_cast<double>(of_a_step);
  }
  const auto calls =
      static_cast<double>(item.nodes.size() + (item.comparison ? item.comparison->nodes.size() : 0));
  return static_cast<double>(item.steps) * (4000 * calls + elements) *
         (item.expect == Expect::reject ? 0.2 : 1);
}

Shard parse_shard(const std::string& text) {
  const std::size_t slash = text.find('/');
  const std::string index = text.substr(0, slash);
  if (slash == std::string::npos && index != "auto") throw UsageError("--shard takes I/N, auto or auto/N");
  const auto count =
      slash == std::string::npos ? std::nullopt : std::optional(whole_number(text.substr(slash + 1), "N"));
  Shard shard = index == "auto" ? from_scheduler(count) : Shard{whole_number(index, "I"), *count};
  if (shard.index < 0 || shard.index >= shard.count || shard.count > 100'000) {
    throw UsageError(fmt::format("--shard {}/{}: I counts from 0 to N - 1, and N is at most 100000",
                                 shard.index, shard.count));
  }
  return shard;
}

std::vector<Case> take_shard(std::vector<Case> cases, Shard& shard) {
  std::uint64_t digest = 0;
  std::vector<double> costs;
  for (const Case& item : cases) {
    digest = fill_key(fill_key(digest, item.id), item.body.dump());
    costs.push_back(cost_of(item));
  }
  shard.cases = std::ssize(cases);
  shard.digest = fmt::format("{:016x}", digest);

  std::vector<std::size_t> dearest_first(cases.size());
  std::iota(dearest_first.begin(), dearest_first.end(), 0);
  std::ranges::stable_sort(dearest_first, std::greater(), [&](std::size_t i) { return costs[i]; });
  // Apart, since only some backends run the huge ones.
  for (const bool huge : {false, true}) {
    using Load = std::pair<double, std::int64_t>;
    std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
    for (std::int64_t index = 0; index < shard.count; ++index) loads.emplace(0, index);
    for (const std::size_t i : dearest_first) {
      if (cases[i].size_tag().empty() == huge) continue;
      const auto [load, index] = loads.top();
      loads.pop();
      loads.emplace(load + costs[i], index);
      if (index == shard.index) shard.positions.push_back(static_cast<std::int64_t>(i));
    }
  }
  std::ranges::sort(shard.positions);
  std::vector<Case> own;
  own.reserve(shard.positions.size());
  for (const std::int64_t position : shard.positions) {
    own.push_back(std::move(cases[static_cast<std::size_t>(position)]));
  }
  return own;
}

std::string nth_visible_gpu(const char* visible, int n) {
  if (visible == nullptr) return std::to_string(n);
  std::istringstream entries(visible);
  std::string entry;
  for (int i = 0; i <= n; ++i) {
    if (!std::getline(entries, entry, ',')) return {};
  }
  return entry;
}

}  // namespace conformance
