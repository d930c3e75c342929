// The GPUs that the interpreter can pose as.
#pragma once

#include <array>
#include <cstdint>

namespace conformance::ptx {

inline constexpr const char* device_name = "PTX interpreter";

inline constexpr unsigned portable_cluster_blocks = 8;

struct Architecture {
  /// Such as 80.
  int number;
  /// Of one block.
  std::uint64_t most_shared_bytes;
  /// Of one multiprocessor.
  std::uint64_t most_threads, most_blocks;
  std::uint64_t most_cluster_blocks = 1;
  /// Few, so that a kernel that sizes its grid by them goes round its loops even in a small case.
  unsigned multiprocessors = 4;
};

inline constexpr std::array<Architecture, 5> architectures{{{80, 163 << 10, 2048, 32},
                                                            {86, 99 << 10, 1536, 16},
                                                            {87, 163 << 10, 1536, 16},
                                                            {89, 99 << 10, 1536, 24},
                                                            {90, 227 << 10, 2048, 32, 16}}};

/// The newest that is no later than this, or else the oldest.
const Architecture& architecture_for(int number);
/// That which the user has asked for, or else null.
const Architecture* chosen_architecture();

}  // namespace conformance::ptx
