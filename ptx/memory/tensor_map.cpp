#include "ptx/memory/tensor_map.hpp"

#include <fmt/core.h>

namespace conformance::ptx {

Type TensorMap::type() const {
  static constexpr std::array all{types::u32.with_bits(8),
                                  types::u32.with_bits(16),
                                  types::u32,
                                  types::s32,
                                  types::u32.with_bits(64),
                                  types::s32.with_bits(64),
                                  types::f16,
                                  types::f32,
                                  types::f32,
                                  types::f64,
                                  types::bf16,
                                  types::tf32,
                                  types::tf32};
  return all.at(element);
}

std::string TensorMap::flaw() const {
  constexpr unsigned piece = 16, largest_box = 256, largest_step = 8, most_bytes = 228 * 1024;
  if (last_axis >= most_axes) return fmt::format("it has {} axes, and may have 1 to 5", last_axis + 1);
  if (element > tf32_ftz) return "its type of element is none that Hopper has";
  if (swizzle > 3) return "its swizzle is none that Hopper has";
  if (address % piece != 0) return "its tensor's address is no multiple of 16";
  std::uint64_t bytes = type().bytes();
  for (unsigned axis = 0; axis <= last_axis; ++axis) {
    if (box[axis] == 0 || box[axis] > largest_box)
      return fmt::format("its box has {} elements along axis {}, and may have 1 to 256", box[axis], axis);
    if (steps[axis] == 0 || steps[axis] > largest_step)
      return fmt::format("its element stride along axis {} is {}, and may be 1 to 8", axis, steps[axis]);
    if (axis > 0 && strides[axis - 1] % piece != 0)
      return fmt::format("its stride of {} bytes along axis {} is no multiple of 16", strides[axis - 1],
                         axis);
    bytes *= count(axis);
  }
  if (bytes > most_bytes) return fmt::format("its box has {} bytes, and may have {}", bytes, most_bytes);
  const unsigned row = box[0] * type().bytes();
  if (row % piece != 0) return fmt::format("a row of its box has {} bytes, which is no multiple of 16", row);
  if (swizzle != 0 && row > piece << swizzle)
    return fmt::format("a row of its box has {} bytes, which is more than its swizzle's {}", row,
                       piece << swizzle);
  if (fills_with_nan != 0 && !type().is_real()) return "it fills integers with NaN";
  return {};
}

}  // namespace conformance::ptx
