// The statistic shared by the RMS norms.
#pragma once

#include "reference/model/evaluation.hpp"

namespace conformance {

/// Expects `formula(r)` of `output`, where r = rsqrt(mean(x²) + epsilon) for each row of `x`. Where the sum
/// of squares can overflow, r = 0 passes as well as the true r.
template <class Formula>
void expect_normalised(Evaluation& evaluation, const std::string& output, const Bounded& x, double epsilon,
                       Formula formula) {
  const Arithmetic wide = evaluation.rules().without_overflow();
  const auto width = static_cast<double>(x.columns());
  // A kernel holds the width as a float32, which rounds it from 2^24 up.
  const Bounded count(wide, Bound{width, width > 0x1p24 ? width * Arithmetic::unit : 0});
  const Bounded sum = row_sums(product(wide, {x, x}));
  const Bounded shifted_mean = sum / count + evaluation.constant(epsilon);
  const Bounded r = rsqrt(shifted_mean).under(evaluation.rules());

  std::optional<Bounded> overflowed;
  for (Eigen::Index row = 0; row < r.rows(); ++row) {
    const double reach = std::max(sum[row].reach(), shifted_mean[row].high());
    if (std::isnan(r[row].value) || !std::isfinite(reach) || reach < evaluation.rules().overflow_limit()) {
      continue;
    }
    if (!overflowed) overflowed = r;
    overflowed->set(row, {0, 0});
  }
  evaluation.expect(output, formula(r), ZeroSign::checked,
                    overflowed ? std::optional(formula(*overflowed)) : std::nullopt);
}

}  // namespace conformance
