#pragma once

#include "tests/faults/variant.cuh"

namespace variants {

template <class T>
struct Tables {
  const T* cos;
  const T* sin;
  std::int64_t positions;
  std::int64_t pairs;
  bool interleaved;
  Variant variant;
  std::int64_t head_size = 0;

  /// Element `column` of a head at that position.
  __device__ T rotated(const T* head, std::int64_t column, std::int64_t position) const {
    if (variant == "ids_cut_to_32_bits"_v) position = static_cast<std::int32_t>(position);
    if (variant == "ids_cut_to_16_bits"_v) position = static_cast<std::uint16_t>(position);
    const bool too_low = position < 0 && variant != "negative_id_trusted"_v;
    const bool too_high = variant == "id_limit_inclusive"_v ? position > positions : position >= positions;
    const bool neighbours = interleaved && variant != "interleaved_dropped"_v;
    const std::int64_t apart = variant == "pairs_span_the_head"_v && !neighbours ? head_size / 2 : pairs;
    if (column >= 2 * apart || column % apart >= pairs || too_low || too_high) return head[column];

    const std::int64_t pair = neighbours ? column / 2 : column % apart;
    const bool is_first = neighbours ? column % 2 == 0 : column < apart;
    const float own = to_float(head[column]);
    const float other = to_float(head[column + (is_first ? 1 : -1) * (neighbours ? 1 : apart)]);
    const float c = to_float(cos[position * pairs + pair]);
    float s = to_float(sin[position * pairs + pair]);
    if (variant == "sine_recomputed"_v)
      s = sinf(static_cast<float>(position) *
               powf(10000.0F, -static_cast<float>(pair) / static_cast<float>(pairs)));
    if (variant == "sine_from_cosine"_v) s = copysignf(sqrtf(fmaxf(1.0F - c * c, 0.0F)), s);
    if (is_first != (variant == "rotates_backwards"_v)) s = -s;
    if (variant == "products_in_storage_type"_v)
      return from_float<T>(rounded_as<T>(own * c) + rounded_as<T>(other * s));
    if (variant == "float64"_v) return from_float<T>(static_cast<float>(double{own} * c + double{other} * s));
    if (variant == "fused_multiply_add"_v) return from_float<T>(__fmaf_rn(other, s, own * c));
    return from_float<T>(__fmul_rn(own, c) + __fmul_rn(other, s));
  }
};

}  // namespace variants
