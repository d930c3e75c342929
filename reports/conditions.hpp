// Finds what failed cases share that passing ones do not.
#pragma once

#include <functional>

#include "reports/result.hpp"

namespace conformance {

/// A case's facts, with its tags and its name among the options.
using Traits = CallFacts;
using Group = std::vector<const Traits*>;

Traits traits_of(const CaseResult& result);
Group pointers_to(const std::vector<Traits>& all);
/// Its pass says nothing about the sizes and options that it has.
bool is_trivial(const CaseResult& result);

struct Clause {
  std::string text;
  std::function<bool(const Traits&)> holds;
  /// How much it must explain to be worth saying. Those that easily fit by chance cost more.
  double cost = 1;
};

struct Condition {
  std::vector<Clause> clauses;

  bool holds_for(const Traits& traits) const;
  std::string text() const;
};

/// A `broad` condition is to predict further failures, so it leaves out what a few cases may share by chance.
enum class Caution : std::uint8_t { exact, broad };

/// Up to three clauses that hold for every failed case, and for as few passing ones as can be.
Condition condition_of(const Group& failed, const Group& passed, Caution caution = Caution::exact);

/// `failed` whole, or in parts if each part has a good condition where the whole has none.
std::vector<Group> split_by_condition(const Group& failed, const Group& passed);

}  // namespace conformance
