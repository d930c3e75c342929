// How a tensor's elements lie in its buffer, when they are not dense.
#pragma once

#include <optional>

#include "reference/model/tensor.hpp"

namespace conformance {

/// The elements from a tensor's first to its last, gaps included. Saturates at the largest int64.
std::int64_t footprint(const Shape& shape, const Shape& strides);

/// Whether each axis steps over all that the axes of smaller stride span, so that no two elements meet.
bool keeps_elements_apart(const Shape& shape, const Shape& strides);

/// The index of the element at this offset, or nothing if that is in a gap.
std::optional<Shape> element_at_offset(const Shape& shape, const Shape& strides, std::int64_t offset);

}  // namespace conformance
