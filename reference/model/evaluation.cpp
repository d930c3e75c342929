#include "reference/model/evaluation.hpp"

#include "reference/model/operator.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {

Bounded Evaluation::copy(const Tensor& tensor, std::int64_t columns) const {
  const Tensor fetched = tensor.fetched();
  Bounded numbers(rules_, columns == 0 ? 0 : tensor.size() / columns, columns);
  decode_floats(tensor.dtype, fetched.host_bytes().data(), static_cast<std::size_t>(numbers.size()),
                numbers.value.data());
  numbers.radius.setZero();
  for (Eigen::Index i = 0; i < numbers.size() && tensor.source->is_uncertain(); ++i) {
    numbers.radius.data()[i] =
        tensor.source->radius_at(tensor.offset + static_cast<std::size_t>(i) * size_of(tensor.dtype));
  }
  return numbers;
}

Bounded Evaluation::load(const Tensor& tensor, std::int64_t columns) const {
  return as_operand(copy(tensor, columns));
}

void Evaluation::run_with_true_values(const Operator& op, const Call& call) {
  run_with_true_values([&](Evaluation& evaluation) { op.evaluate(call, evaluation); });
}

void Evaluation::run_with_true_values(const std::function<void(Evaluation&)>& evaluate) {
  const std::uint64_t before = Arithmetic::recentred_count();
  evaluate(*this);
  if (Arithmetic::recentred_count() == before) return;
  Evaluation centred(rules_.keeping_true_values(), observed_);
  evaluate(centred);
  for (Expectation& expectation : expectations_) {
    const auto same = std::ranges::find(centred.expectations_, expectation.output, &Expectation::output);
    if (same != centred.expectations_.end()) expectation.true_values = std::move(same->bounds.value);
  }
}

}  // namespace conformance
