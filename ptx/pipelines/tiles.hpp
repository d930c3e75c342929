// Where the elements of a tensor map's box lie, in the tensor and in shared memory.
#pragma once

#include "ptx/machine/pieces.hpp"
#include "ptx/memory/tensor_map.hpp"

namespace conformance::ptx {

using Coordinates = std::array<std::int32_t, TensorMap::most_axes>;

/// Its elements are staged row after row.
class Tile {
 public:
  Tile(const TensorMap& map, const Coordinates& corner);

  std::uint32_t bytes() const { return rows_ * row_bytes_; }
  /// Those that are inside the tensor.
  Pieces in_tensor(const Access& access, unsigned lane) const;
  /// `address` is generic.
  Pieces in_shared_memory(const Access& access, unsigned lane, std::uint64_t address) const;
  /// With what stands for elements outside the tensor.
  Staged padding() const;
  /// A load may round what it has read.
  void convert(const Pieces& pieces, Staged& staged) const;

 private:
  const TensorMap& map_;
  Coordinates corner_;
  std::array<std::uint32_t, TensorMap::most_axes> counts_{};
  std::uint32_t rows_ = 1, row_bytes_;
};

}  // namespace conformance::ptx
