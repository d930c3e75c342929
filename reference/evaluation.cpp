#include "reference/evaluation.hpp"

#include "reference/number_format.hpp"
#include "reference/vectorised.hpp"

namespace conformance {

namespace {

CONFORMANCE_VECTORISED void radii_of_exact(const double* values, double* __restrict radii, Eigen::Index count,
                                           double flushed_below) {
  for (Eigen::Index i = 0; i < count; ++i) {
    radii[i] = std::fabs(values[i]) < flushed_below ? std::fabs(values[i]) : 0;
  }
}

Bounded decoded(const Arithmetic& rules, const Tensor& tensor, std::int64_t columns, bool may_flush) {
  const Tensor fetched = tensor.fetched();
  Bounded numbers(rules, columns == 0 ? 0 : tensor.size() / columns, columns);
  decode_floats(tensor.dtype, fetched.host_bytes().data(), static_cast<std::size_t>(numbers.size()),
                numbers.value.data());
  double* const radii = numbers.radius.data();
  radii_of_exact(numbers.value.data(), radii, numbers.size(), may_flush ? 0x1p-126 : 0);
  for (Eigen::Index i = 0; i < numbers.size() && tensor.source->is_uncertain(); ++i) {
    radii[i] = std::max(radii[i], tensor.source->radius_at(tensor.offset + static_cast<std::size_t>(i) *
                                                                               size_of(tensor.dtype)));
  }
  return numbers;
}

}  // namespace

Bounded Evaluation::copy(const Tensor& tensor, std::int64_t columns) const {
  return decoded(rules_, tensor, columns, false);
}

Bounded Evaluation::load(const Tensor& tensor, std::int64_t columns) const {
  return decoded(rules_, tensor, columns, rules_.grade() != Grade::strict);
}

}  // namespace conformance
