// Dense row-major tensors whose bytes are read on demand, wherever they are.
#pragma once

#include <conformance/dtype.hpp>
#include <conformance/memory_kind.hpp>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace conformance {

using Shape = std::vector<std::int64_t>;

/// Saturates at the largest int64.
std::int64_t element_count(const Shape& shape);
Shape unflatten(std::int64_t flat_index, const Shape& shape);
std::string to_text(const Shape& shape);

struct TensorSpec {
  DType dtype = DType::float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  std::int64_t size() const { return element_count(shape); }
  std::size_t bytes() const { return static_cast<std::size_t>(size()) * size_of(dtype); }
  bool operator==(const TensorSpec&) const = default;
};

/// Reads are of whole elements, and may come from several threads.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  virtual void read(std::size_t offset, std::size_t bytes, std::byte* to) const = 0;
};

struct Tensor : TensorSpec {
  std::shared_ptr<const ByteSource> source;
  std::size_t offset = 0;  ///< In bytes, within `source`.
  Memory memory = Memory::device;

  static Tensor holding(const TensorSpec& spec, std::vector<std::byte> bytes);

  const TensorSpec& spec() const { return *this; }
  std::vector<std::byte> read(std::int64_t first, std::int64_t count) const;
  /// The bits of one element, zero-extended.
  std::uint64_t bits_at(std::int64_t index) const;
  /// The elements from `first` on, seen with another shape.
  Tensor view(Shape view_shape, std::int64_t first = 0) const;
  /// A copy in host memory.
  Tensor fetched() const { return holding(*this, read(0, size())); }
};

using Tensors = std::map<std::string, Tensor>;

}  // namespace conformance
