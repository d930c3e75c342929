// The bytes that a bulk copy or wgmma moves, which lie in many pieces.
#pragma once

#include "ptx/machine/access.hpp"

namespace conformance::ptx {

struct Piece {
  Area* area;
  std::uint64_t offset;
  std::uint32_t bytes;
  /// Among the staged bytes.
  std::uint32_t place;
};
using Pieces = std::vector<Piece>;

struct Staged {
  explicit Staged(std::size_t bytes) : values(bytes) {}

  std::vector<std::byte> values;
  /// As an area's: empty if none of the values comes from unwritten memory.
  std::vector<std::byte> differences;
};

/// Combines each element with the one that is there, unless `work` is null.
struct Reduction {
  Scalar work = nullptr;
  Type type{};
  std::uint32_t mode = 0;
};

void read_pieces(const Instruction& instruction, Warp& warp, const Asynchrony& asynchrony,
                 const Pieces& pieces, Staged& staged);
void write_pieces(const Instruction& instruction, Warp& warp, const Asynchrony& asynchrony,
                  const Pieces& pieces, Staged staged, const Reduction& reduction);

}  // namespace conformance::ptx
