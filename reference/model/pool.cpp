#include "reference/model/pool.hpp"

#include <algorithm>

namespace conformance {

Tensor Pool::gather(const Tensor& tensor) const {
  const std::int64_t entry_size = element_count({tensor.shape.begin() + 1, tensor.shape.end()});
  std::vector<std::byte> bytes;
  for (const std::int64_t entry : used) {
    const std::vector<std::byte> part = tensor.read(entry * entry_size, entry_size);
    bytes.insert(bytes.end(), part.begin(), part.end());
  }
  TensorSpec spec = tensor.spec();
  spec.shape.front() = std::ssize(used);
  return Tensor::holding(spec, std::move(bytes));
}

Call Pool::compact(const Call& call) const {
  Call part = call;
  for (const auto& [output, input] : tensors) {
    part.inputs.at(input) = gather(call.input(input));
    part.outputs.at(output) = part.input(input).spec();
  }
  const std::vector<std::int64_t> in_order(used.begin(), used.end());
  const Tensor& given = call.input(indices);
  std::vector<std::int64_t> entries = given.integers(0, given.size());
  for (std::int64_t& entry : entries)
    entry = used.contains(entry) ? std::ranges::lower_bound(in_order, entry) - in_order.begin() : -1;
  part.inputs.at(indices) = Tensor::of_integers(given.spec(), entries);
  return part;
}

}  // namespace conformance
