// A report's totals, for the console and the HTML page.
#pragma once

#include "reports/result.hpp"

namespace conformance {

struct StatusCounts {
  std::array<std::int64_t, status_names.size()> counts{};

  std::int64_t& operator[](Status status) { return counts[static_cast<std::size_t>(status)]; }
  std::int64_t operator[](Status status) const { return counts[static_cast<std::size_t>(status)]; }
};

struct CheckTotals {
  StatusCounts statuses;
  std::int64_t elements = 0;
  std::int64_t differing = 0;
};

/// One output of an operator, over its cases.
struct OutputTotals {
  ErrorStats errors;
  /// The one with the largest ratio, of those that needed a yardstick.
  std::optional<Accuracy> accuracy;
  /// The calls in which most bounds could not have noticed an error of 1%, and those of them in which
  /// `accuracy` decided instead.
  std::int64_t blind_calls = 0;
  std::int64_t decided_by_accuracy = 0;
};

struct Summary {
  struct Group {
    StatusCounts statuses;
    /// The loosest that any case needs, or "none".
    std::optional<std::string> grade;
    /// Kept apart, since a copied output would swamp a computed one.
    std::map<std::string, OutputTotals> outputs;
    std::map<std::string, CheckTotals> checks;

    /// The one with the least share of single-valued elements. Null if none has elements.
    const std::pair<const std::string, OutputTotals>* loosest_output() const;
  };
  /// The cases with one condition and pair of outcomes.
  struct FusionRow {
    const Check* check;  ///< Of the first case.
    const CaseResult* first_case;
    std::int64_t cases;
  };

  /// By operator and type.
  std::map<std::pair<std::string, std::string>, Group> groups;
  std::vector<FusionRow> fusions;
  /// By operator and reason. They are not among `skipped`.
  std::map<std::string, std::map<std::string, std::int64_t>> outside_domain;
  /// By reason, and by check and reason.
  std::map<std::string, std::int64_t> skipped;
  std::map<std::pair<std::string, std::string>, std::int64_t> not_checked;
};

/// Refers to `report`.
Summary summarise(const Report& report);

/// The tightest grade that the case's values meet, or "none". Empty if no value was judged.
std::optional<std::string> grade_of(const CaseResult& result);
bool is_looser(const std::string& grade, const std::string& other);

}  // namespace conformance
