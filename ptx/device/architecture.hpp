// The GPUs that the interpreter can pose as.
#pragma once

#include <array>
#include <cstdint>

namespace conformance::ptx {

inline constexpr const char* device_name = "PTX interpreter";

struct Architecture {
  /// Such as 80.
  int number;
  /// Of one block.
  std::uint64_t most_shared_bytes;
  /// Of one multiprocessor.
  std::uint64_t most_threads, most_blocks;
};

inline constexpr std::array<Architecture, 5> architectures{{{80, 163 << 10, 2048, 32},
                                                            {86, 99 << 10, 1536, 16},
                                                            {87, 163 << 10, 1536, 16},
                                                            {89, 99 << 10, 1536, 24},
                                                            {90, 227 << 10, 2048, 32}}};

}  // namespace conformance::ptx
