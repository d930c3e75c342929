#include "reference/operators/nvfp4.hpp"

#include <array>

#include "reference/numbers/number_format.hpp"

namespace conformance::nvfp4 {
namespace {

constexpr std::array<double, 16> code_values{0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                             -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

}  // namespace

Array decode_rows(const Tensor& packed, std::int64_t first_row, std::int64_t rows) {
  const std::int64_t pitch = packed.shape.back();
  const std::int64_t blocks = pitch / bytes_per_block;
  const std::vector<std::byte> bytes = packed.read(first_row * pitch, rows * pitch);
  Array weights(rows, blocks * block);
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto byte = [&](std::int64_t i) {
      return std::to_integer<std::size_t>(bytes[static_cast<std::size_t>(row * pitch + i)]);
    };
    for (std::int64_t b = 0; b < blocks; ++b) {
      const double scale = decode_float(DType::float8_e4m3, byte(blocks * block / 2 + b));
      for (std::int64_t k = b * block; k < (b + 1) * block; ++k) {
        weights(row, k) = code_values[byte(k / 2) >> k % 2 * 4 & 15] * scale;
      }
    }
  }
  return weights;
}

}  // namespace conformance::nvfp4
