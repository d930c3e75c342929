// The container in which nvcc embeds a source file's code for several GPUs.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace conformance::ptx {

struct EmbeddedPtx {
  int architecture;
  std::span<const std::byte> stored;
  std::uint64_t flags;
  std::uint64_t full_bytes;

  /// Whether it is for that very GPU, as sm_90a is.
  bool is_specific() const { return (flags & 0x100000) != 0; }
  /// Throws ReadError.
  std::string text() const;
};

/// The fatbin that starts there, or those behind a wrapper of nvcc's. With separate compilation they are the
/// objects' own, since the one that is linked from them has no PTX. Empty for anything else.
std::vector<const void*> fatbins_at(const void* start);

/// Of one that lies in memory, by its own header. Zero if no fatbin starts there.
std::size_t fatbin_bytes(const void* start);

/// Empty if it holds only machine code. Throws ReadError.
std::vector<EmbeddedPtx> ptx_in(std::span<const std::byte> fatbin);

}  // namespace conformance::ptx
