// Where a contract fixes every rounding, only flushing leaves a choice: each subnormal is itself or zero. An
// interval would also let through all that lies between.
#pragma once

#include <algorithm>
#include <vector>

#include "reference/model/call.hpp"
#include "reference/model/evaluation.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {

/// Every value that one number can have.
class Outcomes {
 public:
  Outcomes(const Tensor& tensor, std::int64_t index) {
    const double stored = decode_float(tensor.dtype, tensor.bits_at(index));
    insert(stored, stored);
  }

  /// Of `operation(a, b)` rounded to `dtype`.
  template <class Operation>
  Outcomes(DType dtype, Operation operation, const Outcomes& a, const Outcomes& b) {
    for (const double x : a.values_) {
      for (const double y : b.values_) insert(operation(x, y), FloatFormat(dtype).round(operation(x, y)));
    }
  }

  Outcomes rounded_to(DType dtype) const {
    return {dtype, [](double x, double) { return x; }, *this, *this};
  }

  bool holds(double x) const { return std::ranges::find(values_, x) != values_.end(); }

 private:
  void insert(double exact, double rounded) {
    values_.push_back(rounded);
    if (exact != 0 && std::fabs(exact) < 0x1p-126) values_.push_back(std::copysign(0.0, exact));
  }

  std::vector<double> values_;
};

/// Expects `bounds`, and of their values only `outcomes_of(index)`, which may keep copies of the call's
/// inputs.
template <class OutcomesOf>
void expect_outcomes(const Call& call, Evaluation& evaluation, std::string output, Bounded bounds,
                     OutcomesOf outcomes_of) {
  Expectation expectation{std::move(output), std::move(bounds), ZeroSign::checked, std::nullopt};
  const auto is_uncertain = [](const auto& input) { return input.second.source->is_uncertain(); };
  if (evaluation.rules().flushes() && std::ranges::none_of(call.inputs, is_uncertain)) {
    expectation.admits = [outcomes_of = std::move(outcomes_of)](Eigen::Index i, double x) {
      return outcomes_of(i).holds(x);
    };
  }
  evaluation.expect(std::move(expectation));
}

}  // namespace conformance
