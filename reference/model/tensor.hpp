// Dense row-major tensors whose bytes are read on demand, wherever they are.
#pragma once

#include <conformance/dtype.hpp>
#include <conformance/memory_kind.hpp>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace conformance {

using Shape = std::vector<std::int64_t>;

/// Saturates at the largest int64.
std::int64_t element_count(const Shape& shape);
Shape unflatten(std::int64_t flat_index, const Shape& shape);
std::string to_text(const Shape& shape);

struct ElementRange {
  std::int64_t first;
  std::int64_t count;
};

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
  /// All of them, where they need no copy to be read.
  virtual const std::byte* in_host_memory() const { return nullptr; }
  /// For a program's intermediate that is known only within bounds: how far that element may be from its
  /// value.
  virtual double radius_at(std::size_t /*offset*/) const { return 0; }
  virtual bool is_uncertain() const { return false; }
};

/// An int64 element that is the address of a program's tensor, which differs from run to run.
struct Address {
  std::int64_t index;
  std::string tensor;
  std::int64_t offset;  ///< In bytes.
};

struct Tensor : TensorSpec {
  std::shared_ptr<const ByteSource> source;
  std::size_t offset = 0;  ///< In bytes, within `source`.
  Memory memory = Memory::device;
  /// The bytes of these elements hold only their offsets.
  std::vector<Address> addresses{};

  static Tensor holding(const TensorSpec& spec, std::vector<std::byte> bytes);
  static Tensor of_integers(const TensorSpec& spec, const std::vector<std::int64_t>& values);

  const TensorSpec& spec() const { return *this; }
  std::vector<std::byte> read(std::int64_t first, std::int64_t count) const;
  /// The bits of one element, zero-extended.
  std::uint64_t bits_at(std::int64_t index) const;
  std::vector<std::int64_t> integers(std::int64_t first, std::int64_t count) const;
  std::int64_t integer_at(std::int64_t index) const { return integers(index, 1).front(); }
  /// Null unless that element is an address.
  const Address* address_at(std::int64_t index) const;
  /// The elements from `first` on, seen with another shape.
  Tensor view(Shape view_shape, std::int64_t first = 0) const;
  /// That stretch of each run of the last axis.
  Tensor columns(std::int64_t first, std::int64_t count) const;
  /// Whether its elements can be read. Those of a program's later tensors cannot while it is being loaded.
  bool has_contents() const { return source != nullptr && memory != Memory::none; }
  /// The tensor itself if it lies in host memory, or else a copy there.
  Tensor fetched() const;
  /// Of a fetched tensor, for as long as that exists.
  std::span<const std::byte> host_bytes() const& { return {source->in_host_memory() + offset, bytes()}; }
  std::span<const std::byte> host_bytes() && = delete;
  /// The same tensor with other contents.
  Tensor with_bytes(std::vector<std::byte> bytes) const;
};

using Tensors = std::map<std::string, Tensor>;

bool has_elements(const Tensors& tensors);

}  // namespace conformance
