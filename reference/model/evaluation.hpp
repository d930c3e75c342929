// A reference's workbench: it loads a call's inputs as bounds and collects what the outputs must be.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reference/model/tensor.hpp"
#include "reference/numbers/bounded.hpp"

namespace conformance {

/// The sign of a zero is fixed by a product or a single sum, but not by a sum in any order. Only the strict
/// grade checks it, since trusted kernels add a zero where a bias is absent.
enum class ZeroSign : std::uint8_t { checked, free };

struct Expectation {
  std::string output;
  Bounded bounds;  ///< In the output's row-major order.
  ZeroSign zero_sign;
  /// A second outcome that the contract also allows.
  std::optional<Bounded> alternative;
  /// Given where some interval is not centred on its true value.
  std::optional<Array> true_values{};
  /// Where only some values of an interval can come about: whether that element can be this one.
  std::function<bool(Eigen::Index, double)> admits{};
  /// Under the typical rules: the most by which roundings multiply the whole output. It is given only if the
  /// other errors look like noise, so that a larger factor must be a fault even where it is within the
  /// yardstick.
  std::optional<double> common_factor{};

  double true_value(Eigen::Index i) const { return (true_values ? *true_values : bounds.value).data()[i]; }
};

/// For the elements of an output that its contract leaves unspecified.
inline void leave_open(Bounded& bounds, const std::vector<ElementRange>& ranges) {
  for (const ElementRange& range : ranges) {
    for (std::int64_t i = 0; i < range.count; ++i) bounds.set(range.first + i, Bound::unconstrained());
  }
}

class Operator;
struct Call;

class Evaluation {
 public:
  explicit Evaluation(const Arithmetic& rules, Tensors observed = {})
      : rules_(rules), observed_(std::move(observed)) {}

  /// A result under judgement, or null. A later stage may start from it, so that errors do not add up.
  const Tensor* observed(const std::string& result) const {
    return observed_.contains(result) ? &observed_.at(result) : nullptr;
  }

  const Arithmetic& rules() const { return rules_; }
  /// A tensor of any type as a matrix of that many columns.
  Bounded load(const Tensor& tensor, std::int64_t columns) const;
  /// The same for elements that are only moved, and so are never flushed.
  Bounded copy(const Tensor& tensor, std::int64_t columns) const;
  Bounded constant(double value) const { return {rules_, rules_.load(value)}; }

  void expect(std::string output, Bounded bounds, ZeroSign zero_sign,
              std::optional<Bounded> alternative = {}) {
    expect({std::move(output), std::move(bounds), zero_sign, std::move(alternative)});
  }
  void expect(Expectation expectation) {
    if (rules_.grade() != Grade::strict) expectation.zero_sign = ZeroSign::free;
    expectations_.push_back(std::move(expectation));
  }
  /// For integers and copies: every bit is fixed, in a NaN too. So many `unconstrained` elements are only
  /// copied from the observed result.
  void expect_exactly(const std::string& result, Tensor tensor, std::int64_t unconstrained = 0) {
    exact_.insert_or_assign(result, std::move(tensor));
    unconstrained_[result] = unconstrained;
  }

  /// Has `op` evaluate the call, and a second time if the expectations need their `true_values`.
  void run_with_true_values(const Operator& op, const Call& call);
  void run_with_true_values(const std::function<void(Evaluation&)>& evaluate);

  const std::vector<Expectation>& expectations() const { return expectations_; }
  const Tensors& exact() const { return exact_; }
  std::int64_t unconstrained_in(const std::string& exact_result) const {
    return unconstrained_.at(exact_result);
  }

 private:
  Arithmetic rules_;
  Tensors observed_;
  std::vector<Expectation> expectations_;
  Tensors exact_;
  std::map<std::string, std::int64_t> unconstrained_;
};

}  // namespace conformance
