// The commonest fills, in a form that a GPU can make as well as the host, with the same bits.
#pragma once

#include <conformance/dtype.hpp>
#include <cstdint>

#ifdef __CUDACC__
#define CONFORMANCE_ON_BOTH __host__ __device__
#else
#define CONFORMANCE_ON_BOTH
#endif

namespace conformance {

/// Element `index` of the SplitMix64 sequence that starts at `key`.
CONFORMANCE_ON_BOTH inline std::uint64_t random_bits(std::uint64_t key, std::uint64_t index) {
  std::uint64_t x = key + (index + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

CONFORMANCE_ON_BOTH inline double unit_interval(std::uint64_t bits) {
  return static_cast<double>(static_cast<std::int64_t>(bits >> 11)) * 0x1p-53;
}

// Twelve uniform numbers add up to variance 1, and need no logarithm.
CONFORMANCE_ON_BOTH inline double standard_normal(std::uint64_t key, std::uint64_t index) {
  const auto quarters = [](std::uint64_t bits) {
    return (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
  };
  const std::uint64_t total = quarters(random_bits(key, index * 3)) +
                              quarters(random_bits(key, index * 3 + 1)) +
                              quarters(random_bits(key, index * 3 + 2));
  return static_cast<double>(static_cast<std::int32_t>(total + 6)) * 0x1p-16 - 6;
}

/// offset + scale * x, with x uniform in [0, 1) or standard normal, rounded once to a kernel float type.
struct RandomFill {
  DType dtype;
  bool is_normal;
  double offset;
  double scale;
  /// The numbers start again after this many.
  std::uint64_t period = ~std::uint64_t{0};

  template <bool Normal>
  CONFORMANCE_ON_BOTH double number(std::uint64_t key, std::uint64_t index) const {
    const double x = Normal ? standard_normal(key, index) : unit_interval(random_bits(key, index));
#ifdef __CUDA_ARCH__
    return __dadd_rn(offset, __dmul_rn(scale, x));  // Or nvcc would fuse the two.
#else
    return offset + scale * x;
#endif
  }
};

}  // namespace conformance
