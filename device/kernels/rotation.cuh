// The rotation shared by the rotary operators and attention, so that fused and unfused bits agree.
#pragma once

#include <conformance/kernel.cuh>

namespace conformance::inline CONFORMANCE_BUILD {

/// A thread takes the `Width` pairs from `pair` on, as two packs. Pairs past the tables' width are copies.
template <class T>
struct Rotation {
  const T* cos = nullptr;
  const T* sin = nullptr;
  std::int64_t positions = 0;
  std::int64_t pairs = 0;
  bool interleaved = false;

  struct Columns {
    std::int64_t first, second;
  };

  template <int Width>
  __device__ __forceinline__ Columns columns_of(std::int64_t pair) const {
    return interleaved || pair >= pairs ? Columns{2 * pair, 2 * pair + Width} : Columns{pair, pairs + pair};
  }

  /// A position outside the tables, a negative one included, changes nothing.
  template <int Width>
  __device__ __forceinline__ void apply(std::uint64_t position, std::int64_t pair, Pack<T, Width>& first,
                                        Pack<T, Width>& second) const {
    if (pair >= pairs || position >= static_cast<std::uint64_t>(positions)) return;
    const Pack<T, Width> c = load_pack<Width>(cos + position * pairs + pair);
    const Pack<T, Width> s = load_pack<Width>(sin + position * pairs + pair);
    float x[2][Width];
    CONFORMANCE_UNROLL
    for (int i = 0; i < Width; ++i) {
      x[0][i] = first[i];
      x[1][i] = second[i];
    }
    if (interleaved) {
      CONFORMANCE_UNROLL
      for (int i = 0; i < Width; ++i) {
        turn(x[2 * i / Width][2 * i % Width], x[(2 * i + 1) / Width][(2 * i + 1) % Width], c[i], s[i]);
      }
    } else {
      CONFORMANCE_UNROLL
      for (int i = 0; i < Width; ++i) turn(x[0][i], x[1][i], c[i], s[i]);
    }
    first = round_pack<T>(x[0]);
    second = round_pack<T>(x[1]);
  }

 private:
  static __device__ __forceinline__ void turn(float& u, float& v, float c, float s) {
    const float turned_u = __fmaf_rn(u, c, -__fmul_rn(v, s));
    v = __fmaf_rn(v, c, __fmul_rn(u, s));
    u = turned_u;
  }
};

}  // namespace conformance::inline CONFORMANCE_BUILD
