// Rows of E2M1 codes, two a byte with the even one low, followed by an E4M3 scale for every 16.
#pragma once

#include "reference/model/tensor.hpp"
#include "reference/numbers/bounded.hpp"

namespace conformance::nvfp4 {

inline constexpr std::int64_t block = 16;
inline constexpr std::int64_t bytes_per_block = 9;

/// Reads just these rows of a packed tensor, whose leading axes count as one.
Array decode_rows(const Tensor& packed, std::int64_t first_row, std::int64_t rows);

}  // namespace conformance::nvfp4
