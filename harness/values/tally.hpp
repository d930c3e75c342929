// Whether elements lie between the ends of their intervals, each end rounded to the output's type.
#pragma once

#include <span>

#include "harness/values/accuracy.hpp"
#include "reference/model/evaluation.hpp"
#include "reports/result.hpp"

namespace conformance {

struct Tally {
  struct Miss {
    double distance;
    std::int64_t position;
    Element element;  ///< With no index or inputs yet.
  };

  ErrorStats stats;
  /// The few worst, of equally bad ones the earlier first.
  std::vector<Miss> worst;
  /// All of them, in one tile. `add` leaves these out.
  std::vector<std::int64_t> failed_positions;
  /// Of one tile: an element that passes without being correctly rounded.
  std::int64_t last_inexact = -1;
  /// Whether all-zero outputs would pass.
  bool zeros_pass = true;
  /// Whether they would even be right.
  bool zeros_are_right = true;
  /// For the bounds' width: the sum of log2(radius / value) in steps of 2^-12, and the number of its terms.
  std::int64_t log_widths = 0;
  std::int64_t widths = 0;

  /// Empty if no tile needed a yardstick.
  std::optional<Accuracy> accuracy;
  /// The elements that neither a bound nor a yardstick judged.
  std::int64_t unjudged = 0;

  bool is_inaccurate() const { return accuracy && accuracy->ratio > accuracy_limit; }

  void add(const Tally& other);
  /// With type, shape and the worst elements' indices.
  ErrorStats finished(const TensorSpec& spec) const;
};

/// By output.
using Tallies = std::map<std::string, Tally>;

/// Whether some value of the element would pass both.
bool can_agree(const Expectation& a, const Expectation& b, DType dtype, std::int64_t index);

/// Its worst elements are the first that differ.
Tally tally_exactly(const Tensor& expected, std::span<const std::byte> observed);
Tally tally(const Expectation& expectation, DType dtype, std::span<const std::byte> observed);
/// Whichever of the two the evaluation calls for. Empty if it expects nothing of that result.
std::optional<Tally> tally_of(const Evaluation& evaluation, const std::string& result,
                              const Tensor& observed);

}  // namespace conformance
