#include "reports/conditions.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <bitset>
#include <set>

namespace conformance {
namespace {

/// Of the passing cases, only so many are looked at.
constexpr std::size_t sample_size = 512;
using Members = std::bitset<sample_size>;

constexpr const char* case_name = "the case";

Group sample_of(const Group& all) {
  Group sample;
  const std::size_t count = std::min(all.size(), sample_size);
  sample.reserve(count);
  for (std::size_t i = 0; i < count; ++i) sample.push_back(all[i * all.size() / count]);
  return sample;
}

Clause on_size(const std::string& name, const std::string& wording, double cost,
               std::function<bool(std::int64_t)> test) {
  return {name + " " + wording,
          [name, test = std::move(test)](const Traits& traits) {
            const auto found = traits.sizes.find(name);
            return found != traits.sizes.end() && test(found->second);
          },
          cost};
}

Clause on_option(const std::string& name, const std::set<std::string>& values) {
  const std::string list = fmt::format("{}", fmt::join(values, " or "));
  return {name == "T" ? list : name + " " + list,
          [name, values](const Traits& traits) {
            const auto found = traits.options.find(name);
            return found != traits.options.end() && values.contains(found->second);
          },
          (name == case_name ? 3 : 1) + 0.5 * static_cast<double>(values.size() - 1)};
}

template <class Value>
std::set<Value> values_of(const Group& group, std::map<std::string, Value> Traits::* member,
                          const std::string& name) {
  std::set<Value> values;
  for (const Traits* traits : group) {
    if (const auto found = (traits->*member).find(name); found != (traits->*member).end())
      values.insert(found->second);
  }
  return values;
}

void add_multiples(const std::string& name, std::vector<Clause>& clauses) {
  for (std::int64_t step = 2; step <= 1024; step *= 2) {
    clauses.push_back(on_size(name, step == 2 ? "odd" : fmt::format("not a multiple of {}", step), 1.1,
                              [step](std::int64_t x) { return x % step != 0; }));
    clauses.push_back(on_size(name, fmt::format("a multiple of {}", step), 1.4,
                              [step](std::int64_t x) { return x % step == 0; }));
  }
  clauses.push_back(on_size(name, "not a power of two", 1.2, [](std::int64_t x) {
    return !std::has_single_bit(static_cast<std::uint64_t>(x));
  }));
}

/// Those that hold for all of `failed`.
std::vector<Clause> shared_clauses(const Group& failed, const Group& passed, Caution caution) {
  std::vector<Clause> clauses;
  for (const auto& [name, first] : failed.front()->options) {
    const std::set<std::string> values = values_of(failed, &Traits::options, name);
    if (values.size() <= 3 && (caution == Caution::exact || name != case_name))
      clauses.push_back(on_option(name, values));
  }
  for (const auto& [name, first] : failed.front()->sizes) {
    const std::set<std::int64_t> values = values_of(failed, &Traits::sizes, name);
    const std::set<std::int64_t> others = values_of(passed, &Traits::sizes, name);
    const std::int64_t least = *values.begin();
    const std::int64_t most = *values.rbegin();
    if (least == most)
      clauses.push_back(
          on_size(name, fmt::format("= {}", least), 1.05, [least](std::int64_t x) { return x == least; }));
    // Each limit is the nearest value that has passed, which is the most that can be said.
    if (const auto above = others.lower_bound(least); above != others.begin()) {
      const std::int64_t limit = *std::prev(above);
      clauses.push_back(
          on_size(name, fmt::format("above {}", limit), 1.3, [limit](std::int64_t x) { return x > limit; }));
    }
    if (const auto above = others.upper_bound(most); above != others.end()) {
      clauses.push_back(on_size(name, fmt::format("below {}", *above), 1.5,
                                [limit = *above](std::int64_t x) { return x < limit; }));
    }
    add_multiples(name, clauses);
  }
  std::erase_if(clauses, [&](const Clause& clause) {
    return !std::ranges::all_of(failed, [&](const Traits* traits) { return clause.holds(*traits); });
  });
  return clauses;
}

struct Fit {
  Condition condition;
  /// The passing cases that it does not tell apart.
  double confused = 0;
};

Fit best_fit(const Group& failed, const Group& passed, Caution caution) {
  const Group sample = sample_of(passed);
  const double weight =
      sample.empty() ? 0 : static_cast<double>(passed.size()) / static_cast<double>(sample.size());
  const double price =
      0.5 + (caution == Caution::broad ? 0.1 * static_cast<double>(passed.size())
                                       : 0.03 * static_cast<double>(std::min(failed.size(), passed.size())));
  // The first stands for no clause.
  std::vector<Clause> clauses{{"", [](const Traits&) { return true; }, 0}};
  std::ranges::move(shared_clauses(failed, passed, caution), std::back_inserter(clauses));
  std::vector<Members> members(clauses.size());
  for (std::size_t c = 0; c < clauses.size(); ++c) {
    for (std::size_t i = 0; i < sample.size(); ++i) members[c][i] = clauses[c].holds(*sample[i]);
  }
  using Choice = std::array<std::size_t, 3>;
  const auto confused = [&](const Choice& of) {
    return weight * static_cast<double>((members[of[0]] & members[of[1]] & members[of[2]]).count());
  };
  const auto loss = [&](const Choice& of) {
    return confused(of) + price * (clauses[of[0]].cost + clauses[of[1]].cost + clauses[of[2]].cost);
  };
  Choice best{};
  const auto consider = [&](const Choice& other) { best = loss(other) < loss(best) ? other : best; };
  for (std::size_t a = 0; a < clauses.size(); ++a) {
    for (std::size_t b = a + 1; b < clauses.size(); ++b) consider({a, b, 0});
  }
  for (std::size_t c = 1; c < clauses.size(); ++c) consider({best[0], best[1], c});
  Fit fit{{}, confused(best)};
  std::ranges::sort(best);
  for (const std::size_t c : best) {
    if (c > 0) fit.condition.clauses.push_back(clauses[c]);
  }
  return fit;
}

std::vector<Clause> dividing_clauses(const Group& failed) {
  std::vector<Clause> clauses;
  for (const auto& [name, first] : failed.front()->options) {
    for (const std::string& value : values_of(failed, &Traits::options, name)) {
      if (name != case_name) clauses.push_back(on_option(name, {value}));
    }
  }
  for (const auto& [name, first] : failed.front()->sizes) {
    add_multiples(name, clauses);
    for (std::int64_t limit = 1; limit <= 1 << 16; limit *= 2)
      clauses.push_back(on_size(name, "", 1, [limit](std::int64_t x) { return x > limit; }));
  }
  return clauses;
}

struct Split {
  std::vector<Group> parts;
  double confused = 0;
};

/// Takes off the largest part that has a clean condition, and goes on with the rest.
Split split_into(const Group& failed, const Group& passed, int most_parts) {
  constexpr std::size_t smallest_part = 4;
  const auto is_clean = [](const Fit& fit, const Group& group) {
    return fit.confused <= 0.1 * static_cast<double>(group.size());
  };
  const Fit whole = best_fit(failed, passed, Caution::exact);
  if (most_parts == 1 || is_clean(whole, failed)) return {{failed}, whole.confused};
  std::optional<Condition> widest;
  std::size_t covered = smallest_part - 1;
  std::set<Group> tried;
  for (const Clause& clause : dividing_clauses(failed)) {
    Group part = failed;
    std::erase_if(part, [&](const Traits* traits) { return !clause.holds(*traits); });
    if (part.size() <= covered || part.size() == failed.size() || !tried.insert(part).second) continue;
    Fit fit = best_fit(part, passed, Caution::exact);
    if (!is_clean(fit, part) || fit.condition.clauses.size() > 2) continue;
    widest = std::move(fit.condition);
    covered = part.size();
  }
  Group part;
  Group rest;
  for (const Traits* traits : failed) (widest && widest->holds_for(*traits) ? part : rest).push_back(traits);
  if (part.empty() || rest.empty()) return {{failed}, whole.confused};
  Split split = split_into(rest, passed, most_parts - 1);
  split.parts.push_back(part);
  return split;
}

}  // namespace

Traits traits_of(const CaseResult& result) {
  Traits traits = result.facts.value_or(CallFacts{.op = result.op, .options = {{"T", result.dtype}}});
  for (const char* tag : {"non-finite", "pedantic", "huge", "empty"}) {
    if (std::ranges::count(result.tags, tag) > 0) traits.options["tagged"] = tag;
  }
  const std::size_t start = result.id.find('/') + 1;
  if (std::ranges::count(result.tags, "explored") == 0)
    traits.options[case_name] = result.id.substr(start, result.id.find('/', start) - start);
  return traits;
}

Group pointers_to(const std::vector<Traits>& all) {
  Group group;
  group.reserve(all.size());
  for (const Traits& traits : all) group.push_back(&traits);
  return group;
}

bool is_trivial(const CaseResult& result) {
  return std::ranges::none_of(result.checks,
                              [](const Check& check) { return check.errors && check.errors->elements > 0; });
}

bool Condition::holds_for(const Traits& traits) const {
  return std::ranges::all_of(clauses, [&](const Clause& clause) { return clause.holds(traits); });
}

std::string Condition::text() const {
  std::string joined;
  for (const Clause& clause : clauses)
    joined += (joined.empty() ? "" : &clause == &clauses.back() ? ", and " : ", ") + clause.text;
  return joined;
}

Condition condition_of(const Group& failed, const Group& passed, Caution caution) {
  return best_fit(failed, passed, caution).condition;
}

std::vector<Group> split_by_condition(const Group& failed, const Group& passed) {
  // A fault that depends on the values has no condition, and parts of it that have one by chance explain
  // nothing.
  const Split split = split_into(failed, passed, 3);
  const bool explains = split.confused <= 0.1 * static_cast<double>(failed.size());
  return explains ? split.parts : std::vector<Group>{failed};
}

}  // namespace conformance
