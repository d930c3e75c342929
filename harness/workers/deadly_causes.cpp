#include "harness/workers/deadly_causes.hpp"

#include <algorithm>
#include <bit>

#include "harness/procedure/case_mode.hpp"

namespace conformance {
namespace {

constexpr std::size_t enough_deaths = 4;

/// Only these two make runs of their own.
bool can_be_left_out(const std::string& check) { return check == "guard_pages" || check == "alignment"; }

bool ended_the_worker(const Check& check) {
  constexpr std::array<std::string_view, 5> others{"crash", "timeout", "barrier", "shared_memory",
                                                   "address_space"};
  return check.status == Status::fail && !check.identity &&
         (can_be_left_out(check.name) || std::ranges::count(others, check.name) > 0);
}

}  // namespace

std::string DeadlyCauses::plan(const CaseResult& blank) {
  const Traits traits = traits_of(blank);
  for (auto& [key, known] : known_) {
    if (key.first != blank.op || known.deaths.size() < enough_deaths) continue;
    if (!known.condition)
      known.condition =
          condition_of(pointers_to(known.deaths), pointers_to(passes_[blank.op]), Caution::broad);
    if (!known.condition->holds_for(traits)) continue;
    // Ever fewer are still run in full, since the condition may be too broad.
    ++known.spared;
    if (known.spared >= 4 && std::has_single_bit(known.spared)) return {};
    return left_out_[blank.id] = known.in_every_run ? every_check : key.second;
  }
  return {};
}

void DeadlyCauses::note(const CaseResult& result) {
  const auto death = std::ranges::find_if(result.checks, ended_the_worker);
  if (result.status == Status::fail && death != result.checks.end()) {
    Known& known = known_[{result.op, death->name}];
    known.deaths.push_back(traits_of(result));
    known.condition.reset();
    known.in_every_run =
        known.in_every_run || !can_be_left_out(death->name) || left_out_[result.id] == death->name;
  } else if (result.status == Status::pass && !is_trivial(result)) {
    const Traits& traits = passes_[result.op].emplace_back(traits_of(result));
    for (auto& [key, known] : known_) {
      if (key.first != result.op || !known.condition || !known.condition->holds_for(traits)) continue;
      known.condition.reset();
      known.spared = 0;
    }
  }
}

}  // namespace conformance
