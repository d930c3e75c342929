#include "reference/evaluation.hpp"

#include "reference/number_format.hpp"

namespace conformance {

Bounded Evaluation::copy(const Tensor& tensor, std::int64_t columns) const {
  const std::vector<std::byte> bytes = tensor.read(0, tensor.size());

  const std::size_t size = size_of(tensor.dtype);
  Bounded copied(rules_, columns == 0 ? 0 : tensor.size() / columns, columns);
  decode_floats(tensor.dtype, bytes.data(), static_cast<std::size_t>(copied.size()), copied.value.data());
  copied.radius = 0;
  for (Eigen::Index i = 0; i < copied.size() && tensor.source->is_uncertain(); ++i) {
    copied.radius.data()[i] = tensor.source->radius_at(tensor.offset + static_cast<std::size_t>(i) * size);
  }
  return copied;
}

Bounded Evaluation::load(const Tensor& tensor, std::int64_t columns) const {
  return as_operand(copy(tensor, columns));
}

}  // namespace conformance
