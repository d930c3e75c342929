// What becomes of attention's scaled products before the softmax: a soft cap, then a bias, and a sink.
#pragma once

#include <optional>

#include "reference/numbers/bounded.hpp"

namespace conformance {

struct Scores {
  Eigen::ArrayXd value;
  Eigen::ArrayXd radius;  ///< Infinite where the evaluation decides whether the score is finite.
};

struct Scoring {
  double scale;
  double softcap = 0;
  /// One row, with an element for each key.
  std::optional<Bounded> bias{};
  /// The score of one more key, whose values are zeros.
  std::optional<Bound> sink{};

  bool changes_scores() const { return softcap > 0 || bias; }
  /// The sink comes last.
  Scores finish(Scores products, const Arithmetic& rules) const;
};

}  // namespace conformance
