#include "harness/values/fields.hpp"

namespace conformance {

void split_into_fields(const Operator& op, const Call& call, Tensors& results, RowSplit& split) {
  for (const auto& [name, whole] : Tensors(results)) {
    const std::vector<Field> fields = op.fields(call, name);
    if (fields.empty()) continue;
    results.erase(name);
    Tensor bytes = whole;
    bytes.dtype = DType::uint8;
    bytes.shape.back() *= static_cast<std::int64_t>(size_of(whole.dtype));
    std::int64_t start = 0;
    for (const Field& field : fields) {
      const std::string full_name = name + "." + field.name;
      const std::int64_t width = field.count * static_cast<std::int64_t>(size_of(field.dtype));
      Tensor part = bytes.columns(start, width);
      part.dtype = field.dtype;
      part.shape.back() = field.count;
      results.emplace(full_name, std::move(part));
      if (split.axes.contains(name)) (split.axes[full_name] = split.axes.at(name)).after.back() = field.count;
      start += width;
    }
    if (start != bytes.shape.back()) throw std::logic_error("the fields do not fill " + name);
  }
}

}  // namespace conformance
