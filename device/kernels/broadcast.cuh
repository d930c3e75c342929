// NumPy broadcasting of one operand to an output.
#pragma once

#include <conformance/kernel.cuh>

namespace conformance::inline CONFORMANCE_BUILD {

/// Maps an output index to the operand's. Neighbouring axes of one kind are merged, innermost first.
struct Broadcast {
  static constexpr int max_rank = 8;
  int rank = 0;
  std::uint64_t extents[max_rank] = {};
  std::uint64_t strides[max_rank] = {};

  /// Rejects the call unless `operand` broadcasts to `output`.
  Broadcast(const std::vector<std::int64_t>& operand, const std::vector<std::int64_t>& output) {
    require(operand.size() <= output.size() && output.size() <= max_rank, "too many axes to broadcast");
    std::uint64_t stride = 1;
    for (std::size_t back = 1; back <= output.size(); ++back) {
      const auto extent = static_cast<std::uint64_t>(output[output.size() - back]);
      const auto own =
          static_cast<std::uint64_t>(back <= operand.size() ? operand[operand.size() - back] : 1);
      require(own == extent || own == 1, "the shapes do not broadcast");
      if (extent == 1) continue;
      const bool repeats = own == 1;
      if (rank > 0 && repeats == (strides[rank - 1] == 0)) {
        extents[rank - 1] *= extent;
      } else {
        extents[rank] = extent;
        strides[rank++] = repeats ? 0 : stride;
      }
      stride *= own;
    }
  }

  /// Whether runs of `width` outputs read one element or consecutive ones.
  bool keeps_runs_of(int width) const { return rank <= 1 || extents[0] % static_cast<unsigned>(width) == 0; }

  __device__ __forceinline__ std::uint64_t locate(std::uint64_t index) const {
    std::uint64_t offset = 0;
    CONFORMANCE_UNROLL
    for (int axis = 0; axis < max_rank; ++axis) {
      if (axis + 1 >= rank) return offset + index * strides[axis];
      offset += index % extents[axis] * strides[axis];
      index /= extents[axis];
    }
    return offset;
  }

  template <int Width, class T>
  __device__ __forceinline__ Pack<T, Width> load(const T* first) const {
    if (strides[0] != 0) return load_pack<Width>(first);
    Pack<T, Width> repeated;
    CONFORMANCE_UNROLL
    for (int i = 0; i < Width; ++i) repeated.items[i] = *first;
    return repeated;
  }
};

}  // namespace conformance::inline CONFORMANCE_BUILD
