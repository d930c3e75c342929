// What changed from one report to another.
#pragma once

#include "reports/result.hpp"

namespace conformance {

struct Change {
  enum class Kind : std::uint8_t {
    new_failure,
    looser_grade,
    no_longer_run,
    newly_excused,
    fix,
    tighter_grade,
    other_bits,
    same_bits,
    only_before,
    only_after
  };
  static constexpr std::array<std::string_view, 10> titles{"New failures",
                                                           "Looser grades",
                                                           "No longer run",
                                                           "Newly excused as known failures",
                                                           "Fixes",
                                                           "Tighter grades",
                                                           "Outputs with other bits",
                                                           "Bit-identical outputs",
                                                           "Only in the first report",
                                                           "Only in the second report"};

  Kind kind;
  std::string id;
  std::string detail;
};

struct Diff {
  RunInfo before;
  RunInfo after;
  /// In the order of their kinds.
  std::vector<Change> changes;
  /// By operator and type: the outputs with the same bits, and with others.
  std::map<std::pair<std::string, std::string>, std::array<std::int64_t, 2>> outputs;
  std::vector<std::string> notes;
  bool regressed = false;
  /// Whether any case ran in both.
  bool compared = false;

  const char* verdict() const {
    return regressed ? "REGRESSION" : compared ? "No regression" : "NOTHING COMPARED";
  }
  int exit_code() const { return regressed ? 1 : compared ? 0 : 2; }
};

/// Bit-identical outputs are always counted, and listed only `with_identical`.
Diff compare_reports(const Report& before, const Report& after, bool with_identical);

std::string to_text(const Diff& diff);
std::string to_markdown(const Diff& diff);
/// The later report's page, with the changes on top.
std::string to_html(const Report& after, const Diff& diff);

}  // namespace conformance
