// A run's failures, told by cause.
#pragma once

#include "reports/result.hpp"

namespace conformance {

struct Cause {
  std::string op;
  std::string check;
  std::int64_t count = 0;
  /// The id of its smallest case.
  std::string example;
  /// What its cases share that passing ones do not.
  std::string when;
  /// The kind of fault, in a few words.
  std::string what;
  /// The passing cases of which `when` is true too.
  std::int64_t passing_alike = 0;
  std::string advice;
  /// Smallest first.
  std::vector<const CaseResult*> cases;
};

/// Worst first. Each failed case belongs to one, and they refer to `report`.
std::vector<Cause> causes_of(const Report& report);

/// Such as "gated_add: a race (schedule), in 12 cases".
std::string headline_of(const Cause& cause);
/// Its `when`, and how many passing cases fit that too.
std::string condition_text(const Cause& cause);
/// Its smallest case, without the failures that follow from the cause.
std::string example_text(const Cause& cause);

/// For a terminal. Empty if there are none.
std::string describe_causes(const std::vector<Cause>& causes);

}  // namespace conformance
