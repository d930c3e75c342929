#include "reference/model/tensor.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

template <class Bytes>
class HostBytes final : public ByteSource {
 public:
  explicit HostBytes(Bytes bytes) : bytes_(std::move(bytes)) {}
  void read(std::size_t offset, std::size_t bytes, std::byte* to) const override {
    std::memcpy(to, bytes_.data() + offset, bytes);
  }
  const std::byte* in_host_memory() const override { return bytes_.data(); }

 private:
  Bytes bytes_;
};

/// Unlike a vector, it is not zeroed first.
class RawBytes {
 public:
  explicit RawBytes(std::size_t count) : bytes_(std::make_unique_for_overwrite<std::byte[]>(count)) {}
  std::byte* data() const { return bytes_.get(); }

 private:
  std::unique_ptr<std::byte[]> bytes_;
};

/// The same stretch of bytes from each row of a tensor, end to end.
class ColumnBytes final : public ByteSource {
 public:
  ColumnBytes(Tensor whole, std::size_t start, std::size_t width)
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

  double radius_at(std::size_t offset) const override {
    const std::size_t pitch = static_cast<std::size_t>(whole_.shape.back()) * size_of(whole_.dtype);
    return whole_.source->radius_at(whole_.offset + offset / width_ * pitch + start_ + offset % width_);
  }
  bool is_uncertain() const override { return whole_.source->is_uncertain(); }

 private:
  Tensor whole_;
  std::size_t start_;
  std::size_t width_;
};

}  // namespace

std::int64_t element_count(const Shape& shape) {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count)) return std::numeric_limits<std::int64_t>::max();
  }
  return count;
}

Shape unflatten(std::int64_t flat_index, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = flat_index % shape[axis];
    flat_index /= shape[axis];
  }
  return index;
}

std::string to_text(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

bool has_elements(const Tensors& tensors) {
  return std::ranges::any_of(tensors, [](const auto& entry) { return entry.second.size() > 0; });
}

Tensor Tensor::holding(const TensorSpec& spec, std::vector<std::byte> bytes) {
  return {spec, std::make_shared<HostBytes<std::vector<std::byte>>>(std::move(bytes))};
}

std::vector<std::byte> Tensor::read(std::int64_t first, std::int64_t count) const {
  std::vector<std::byte> data(static_cast<std::size_t>(count) * size_of(dtype));
  if (count > 0) {
    source->read(offset + static_cast<std::size_t>(first) * size_of(dtype), data.size(), data.data());
  }
  return data;
}

std::uint64_t Tensor::bits_at(std::int64_t index) const {
  return load_bits(read(index, 1).data(), 0, size_of(dtype));
}

Tensor Tensor::of_integers(const TensorSpec& spec, const std::vector<std::int64_t>& values) {
  std::vector<std::byte> bytes(values.size() * size_of(spec.dtype));
  for (std::size_t i = 0; i < values.size(); ++i) {
    store_bits(bytes.data(), i, size_of(spec.dtype), static_cast<std::uint64_t>(values[i]));
  }
  return holding(spec, std::move(bytes));
}

std::vector<std::int64_t> Tensor::integers(std::int64_t first, std::int64_t count) const {
  const std::vector<std::byte> data = read(first, count);
  std::vector<std::int64_t> values(static_cast<std::size_t>(count));
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = decode_integer(dtype, load_bits(data.data(), i, size_of(dtype)));
  }
  return values;
}

const Address* Tensor::address_at(std::int64_t index) const {
  const auto found = std::ranges::find(addresses, index, &Address::index);
  return found == addresses.end() ? nullptr : &*found;
}

Tensor Tensor::fetched() const {
  if (source != nullptr && source->in_host_memory() != nullptr) return *this;
  RawBytes copy(bytes());
  if (size() > 0) source->read(offset, bytes(), copy.data());
  return {spec(), std::make_shared<HostBytes<RawBytes>>(std::move(copy)), 0, memory, addresses};
}

Tensor Tensor::with_bytes(std::vector<std::byte> bytes) const {
  return {spec(), std::make_shared<HostBytes<std::vector<std::byte>>>(std::move(bytes)), 0, memory,
          addresses};
}

Tensor Tensor::columns(std::int64_t first, std::int64_t count) const {
  Tensor part{spec(), nullptr, 0, memory};
  part.shape.back() = count;
  if (source != nullptr) {
    part.source = std::make_shared<ColumnBytes>(*this, static_cast<std::size_t>(first) * size_of(dtype),
                                                static_cast<std::size_t>(count) * size_of(dtype));
  }
  return part;
}

Tensor Tensor::view(Shape view_shape, std::int64_t first) const {
  Tensor part{{dtype, std::move(view_shape)},
              source,
              offset + static_cast<std::size_t>(first) * size_of(dtype),
              memory};
  for (const Address& address : addresses) {
    if (address.index >= first && address.index - first < part.size()) {
      part.addresses.push_back({address.index - first, address.tensor, address.offset});
    }
  }
  return part;
}

}  // namespace conformance
