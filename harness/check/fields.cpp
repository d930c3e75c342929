#include "harness/check/fields.hpp"

#include <algorithm>
#include <cstring>

namespace conformance {
namespace {

/// The same stretch of bytes from each row of a tensor, end to end.
class FieldBytes final : public ByteSource {
 public:
  FieldBytes(Tensor whole, std::size_t start, std::size_t width)
      : whole_(std::move(whole)), start_(start), width_(width) {}

  void read(std::size_t offset, std::size_t bytes, std::byte* to) const override {
    const std::int64_t columns = whole_.shape.back();
    const auto first_row = static_cast<std::int64_t>(offset / width_);
    const auto end_row = static_cast<std::int64_t>((offset + bytes + width_ - 1) / width_);
    const std::vector<std::byte> rows = whole_.read(first_row * columns, (end_row - first_row) * columns);
    const std::size_t pitch = static_cast<std::size_t>(columns) * size_of(whole_.dtype);
    for (std::size_t row = 0, column = offset % width_; bytes > 0; ++row, column = 0) {
      const std::size_t count = std::min(bytes, width_ - column);
      std::memcpy(to, rows.data() + row * pitch + start_ + column, count);
      to += count;
      bytes -= count;
    }
  }

 private:
  Tensor whole_;
  std::size_t start_;
  std::size_t width_;
};

}  // namespace

void split_into_fields(const Operator& op, const Call& call, Tensors& results, RowSplit& split) {
  for (const auto& [name, whole] : Tensors(results)) {
    const std::vector<Field> fields = op.fields(call, name);
    if (fields.empty()) continue;
    results.erase(name);
    std::size_t start = 0;
    for (const Field& field : fields) {
      const std::string full_name = name + "." + field.name;
      const std::size_t width = static_cast<std::size_t>(field.count) * size_of(field.dtype);
      Tensor part{{field.dtype, whole.shape}, std::make_shared<FieldBytes>(whole, start, width)};
      part.shape.back() = field.count;
      results.emplace(full_name, std::move(part));
      if (split.axes.contains(name)) (split.axes[full_name] = split.axes.at(name)).after.back() = field.count;
      start += width;
    }
    if (start != static_cast<std::size_t>(whole.shape.back()) * size_of(whole.dtype)) {
      throw std::logic_error("the fields do not fill " + name);
    }
  }
}

}  // namespace conformance
