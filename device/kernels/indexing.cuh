#pragma once

#include <bit>
#include <conformance/kernel.cuh>
#include <optional>
#include <vector>

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr int vector_width = 8;
inline constexpr std::int64_t int32_limit = 0x7FFFFFFF;

__host__ __device__ constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

/// For a kernel with a thread per item, which calls `await_predecessor`.
inline LaunchShape flat_launch(std::int64_t items, void* stream, unsigned most_threads = 256) {
  const unsigned threads = items > 4096 ? most_threads : 32;
  if (ceil_div(items, threads) > int32_limit) throw Unsupported("the tensors are too large for one grid");
  return {.grid = static_cast<unsigned>(ceil_div(items, threads)),
          .block = threads,
          .stream = stream,
          .early_start = true};
}

__device__ __forceinline__ std::int64_t flat_index() {
  return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

template <class Number>
__host__ __device__ constexpr Number lesser(Number a, Number b) {
  return b < a ? b : a;
}

template <class Number>
__host__ __device__ constexpr Number greater(Number a, Number b) {
  return a < b ? b : a;
}

/// Calls `visit(U{})` with the C++ type of a tensor that is either T or float32.
template <class T, class Visitor>
void dispatch_mixed(DType dtype, DType of_t, Visitor visit) {
  if (dtype == of_t) return visit(T{});
  require(dtype == DType::float32, "a state, decay or scale must be float32 or of the data's type");
  visit(float{});
}

/// Waits for the stream. Empty during a capture.
inline std::optional<std::vector<std::int32_t>> integers_on_host(const TensorView& tensor, void* stream) {
  std::vector<std::int32_t> values(static_cast<std::size_t>(tensor.size()));
  if (!values.empty() && !read_back(values.data(), tensor.data<void>(), tensor.bytes(), stream))
    return std::nullopt;
  return values;
}

/// A pack from an address that may be aligned to one element only.
template <int N, bool Aligned, class T>
__device__ __forceinline__ Pack<T, N> load_any(const T* from) {
  Pack<T, N> pack;
  CONFORMANCE_UNROLL
  for (int i = 0; i < N; i += Aligned ? N : 1) copy_pack<T, Aligned ? N : 1>(pack.items + i, from + i);
  return pack;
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
