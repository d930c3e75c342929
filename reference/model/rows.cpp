#include "reference/model/rows.hpp"

#include <algorithm>

namespace conformance {

Shape RowAxis::with_rows(std::int64_t rows) const {
  Shape shape = before;
  shape.push_back(rows);
  shape.insert(shape.end(), after.begin(), after.end());
  return shape;
}

RowSplit RowSplit::uniform(std::int64_t rows, const Shape& row_shape, const std::vector<std::string>& names) {
  RowSplit split{rows, {}};
  for (const std::string& name : names) split.axes[name] = {{}, row_shape};
  return split;
}

Tensor RowSplit::slice(const std::string& name, const Tensor& tensor, std::int64_t first,
                       std::int64_t count) const {
  const auto found = axes.find(name);
  if (found == axes.end()) return tensor;
  const RowAxis& axis = found->second;
  const std::int64_t outer = element_count(axis.before);
  const std::int64_t inner = element_count(axis.after);
  if (outer == 1 || count == rows) return tensor.view(axis.with_rows(count), first * inner);

  std::vector<std::byte> gathered;
  for (std::int64_t i = 0; i < outer; ++i) {
    const std::vector<std::byte> part = tensor.read((i * rows + first) * inner, count * inner);
    gathered.insert(gathered.end(), part.begin(), part.end());
  }
  return Tensor::holding({tensor.dtype, axis.with_rows(count)}, std::move(gathered));
}

Tensors RowSplit::slice(const Tensors& tensors, std::int64_t first, std::int64_t count) const {
  Tensors slices;
  for (const auto& [name, tensor] : tensors) slices.emplace(name, slice(name, tensor, first, count));
  return slices;
}

Call RowSplit::slice(const Call& call, std::int64_t first, std::int64_t count) const {
  Call part{call.attributes, slice(call.inputs, first, count), call.outputs, call.reachable, call.shared};
  for (auto& [name, spec] : part.outputs) {
    if (const auto found = axes.find(name); found != axes.end()) spec.shape = found->second.with_rows(count);
  }
  return part;
}

Call RowSplit::repeat(const Call& call, std::int64_t times) const {
  Call larger = call;
  for (const auto& [name, axis] : axes) {
    if (call.wants(name)) larger.outputs.at(name).shape = axis.with_rows(rows * times);
    if (!call.has(name)) continue;
    const std::int64_t run = rows * element_count(axis.after);
    std::vector<std::byte> bytes;
    bytes.reserve(call.input(name).bytes() * static_cast<std::size_t>(times));
    for (std::int64_t i = 0; i < element_count(axis.before); ++i) {
      const std::vector<std::byte> part = call.input(name).read(i * run, run);
      for (std::int64_t copy = 0; copy < times; ++copy) bytes.insert(bytes.end(), part.begin(), part.end());
    }
    Tensor& input = larger.inputs.at(name);
    input.shape = axis.with_rows(rows * times);
    input = input.with_bytes(std::move(bytes));
  }
  return larger;
}

std::int64_t RowSplit::locate(const std::string& name, std::int64_t index, std::int64_t first,
                              std::int64_t count) const {
  const auto found = axes.find(name);
  if (found == axes.end()) return index;
  const std::int64_t inner = element_count(found->second.after);
  return (index / (count * inner) * rows + first) * inner + index % (count * inner);
}

std::int64_t RowSplit::widest_row(const Call& call) const {
  const std::int64_t divisor = std::max<std::int64_t>(rows, 1);
  std::int64_t widest = 1;
  for (const auto& [name, tensor] : call.inputs) {
    if (axes.contains(name)) widest = std::max(widest, tensor.size() / divisor);
  }
  for (const auto& [name, spec] : call.outputs) widest = std::max(widest, spec.size() / divisor);
  return widest;
}

}  // namespace conformance
