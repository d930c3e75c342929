#include "harness/case/strides.hpp"

#include <algorithm>
#include <limits>

namespace conformance {
namespace {

/// Those with more than one element.
std::vector<std::size_t> axes_by_stride(const Shape& shape, const Shape& strides) {
  std::vector<std::size_t> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  std::ranges::sort(axes, {}, [&](std::size_t axis) { return strides[axis]; });
  return axes;
}

}  // namespace

std::int64_t footprint(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) return 0;
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (__builtin_add_overflow(span, element_count({shape[axis] - 1, strides[axis]}), &span))
      return std::numeric_limits<std::int64_t>::max();
  }
  return span;
}

bool keeps_elements_apart(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) return true;
  std::int64_t span = 1;
  for (const std::size_t axis : axes_by_stride(shape, strides)) {
    if (strides[axis] < span) return false;
    span += (shape[axis] - 1) * strides[axis];
  }
  return true;
}

std::optional<Shape> element_at_offset(const Shape& shape, const Shape& strides, std::int64_t offset) {
  const std::vector<std::size_t> axes = axes_by_stride(shape, strides);
  Shape index(shape.size());
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    index[*axis] = std::min(offset / strides[*axis], shape[*axis] - 1);
    offset -= index[*axis] * strides[*axis];
  }
  return offset == 0 ? std::optional(index) : std::nullopt;
}

}  // namespace conformance
