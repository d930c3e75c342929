#pragma once

#include <bit>
#include <conformance/kernel.cuh>

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr int vector_width = 8;
inline constexpr std::int64_t int32_limit = 0x7FFFFFFF;

__host__ __device__ constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

/// Divides any index that is not negative by a multiplication (Granlund and Montgomery, 1994). A GPU's 64-bit
/// division is a subroutine, and the loads that depend on it would wait.
class Divisor {
 public:
  explicit Divisor(std::int64_t value)
      : value_(value),
        shift_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value - 1)))),
        multiplier_(static_cast<std::uint64_t>(
            ((__uint128_t{1} << (63 + shift_)) - 1) / static_cast<std::uint64_t>(value) + 1)) {}

  __host__ __device__ std::int64_t value() const { return value_; }
  __device__ __forceinline__ std::int64_t quotient(std::int64_t index) const {
    return static_cast<std::int64_t>(__umul64hi(static_cast<std::uint64_t>(index) << 1, multiplier_) >>
                                     shift_);
  }
  __device__ __forceinline__ std::int64_t remainder(std::int64_t index) const {
    return index - quotient(index) * value_;
  }

 private:
  std::int64_t value_;
  int shift_;
  std::uint64_t multiplier_;
};

}  // namespace conformance::inline CONFORMANCE_BUILD
