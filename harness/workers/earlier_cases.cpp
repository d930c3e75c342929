#include "harness/workers/earlier_cases.hpp"

#include <algorithm>

#include "harness/support/usage_error.hpp"
#include "harness/workers/supervisor.hpp"

namespace conformance {

EarlierCases::EarlierCases(WorkerOptions options, const std::vector<Case>& cases)
    : options_(std::move(options)), cases_(cases) {
  options_.jobs = 1;
}

std::optional<EarlierCases::Indices> EarlierCases::needed_for(std::size_t index, const CaseResult& failure,
                                                              std::span<const std::size_t> earlier) {
  if (earlier.empty() || failing_by_chance_.contains(failure.op)) return Indices();
  const std::string& check = std::ranges::find(failure.checks, Status::fail, &Check::status)->name;
  const auto [entry, is_new] = last_needed_.try_emplace({failure.op, check});
  Indices& needed = entry->second;
  if (!is_new) {
    if (needed.empty() || further_searches_ == 0) return needed;
    --further_searches_;
    const auto ran_before = [&](std::size_t other) { return std::ranges::count(earlier, other) > 0; };
    if (std::ranges::all_of(needed, ran_before) && fails_after(needed, index, check)) return needed;
  }
  std::optional<Indices> found = search(index, check, {earlier.begin(), earlier.end()});
  if (found && !found->empty()) needed = *found;
  if (!found) failing_by_chance_.insert(failure.op);
  return interrupted() ? Indices() : found;
}

std::optional<EarlierCases::Indices> EarlierCases::search(std::size_t index, const std::string& check,
                                                          Indices earlier) const {
  if (fails_after({}, index, check)) return Indices();
  // Twice, since a race would otherwise often be put down to the earlier cases.
  if (!fails_after(earlier, index, check) || fails_after({}, index, check) ||
      !fails_after(earlier, index, check))
    return std::nullopt;
  while (earlier.size() > 1) {
    const auto middle = earlier.begin() + std::ssize(earlier) / 2;
    std::array halves{Indices(middle, earlier.end()), Indices(earlier.begin(), middle)};
    auto* const enough =
        std::ranges::find_if(halves, [&](const Indices& half) { return fails_after(half, index, check); });
    if (enough == halves.end()) break;
    earlier = std::move(*enough);
  }
  return earlier;
}

bool EarlierCases::fails_after(Indices indices, std::size_t index, const std::string& check) const {
  if (interrupted()) return false;
  indices.push_back(index);
  bool failed = false;
  Supervisor supervisor(options_);
  try {
    supervisor.start();
    supervisor.run(cases_, indices, [&](std::size_t done, const CaseResult& result, auto) {
      if (done == index) failed = result.fails(check);
    });
  } catch (const UsageError&) {
    return true;  // No second process can start, as on a GPU in exclusive mode, so nothing speaks against it.
  }
  return failed;
}

}  // namespace conformance
