#include "reference/model/windows.hpp"

#include "reference/model/call.hpp"

namespace conformance {
namespace {

/// The position within one plane that an output's tap reads, or -1.
std::int64_t source_of(const Window& window, std::span<const std::int64_t> extents, const Shape& output,
                       const Shape& tap) {
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const std::int64_t shift = tap[axis] * window.dilations.at(axis) - window.padding.at(axis);
    const std::int64_t stride = window.strides.at(axis);
    if (window.is_transposed && (output[axis] - shift) % stride != 0) return -1;
    const std::int64_t at =
        window.is_transposed ? (output[axis] - shift) / stride : output[axis] * stride + shift;
    if (at < 0 || at >= extents[axis]) return -1;
    position = position * extents[axis] + at;
  }
  return position;
}

}  // namespace

BoundedTensor windows(const BoundedTensor& x, const Window& window, Bound outside) {
  reject_if(window.taps.size() != window.outputs.size() || window.taps.size() > x.shape.size(),
            "the window has the wrong number of axes");
  const Shape extents(x.shape.end() - std::ssize(window.taps), x.shape.end());
  Shape shape(x.shape.begin(), x.shape.end() - std::ssize(extents));
  const std::int64_t planes = element_count(shape);
  const std::int64_t plane = element_count(extents);
  const std::int64_t taps = element_count(window.taps);
  Bounded gathered(x.rows.rules, planes, element_count(window.outputs) * taps);
  for (std::int64_t column = 0; column < gathered.columns(); ++column) {
    const std::int64_t from = source_of(window, extents, unflatten(column / taps, window.outputs),
                                        unflatten(column % taps, window.taps));
    for (std::int64_t row = 0; row < planes; ++row)
      gathered.set(row * gathered.columns() + column, from < 0 ? outside : x.rows[row * plane + from]);
  }
  shape.insert(shape.end(), window.outputs.begin(), window.outputs.end());
  shape.push_back(taps);
  return {std::move(gathered), shape};
}

BoundedTensor convolve(const BoundedTensor& x, const BoundedTensor& weights, const BoundedTensor& bias,
                       const Window& window) {
  const std::int64_t batch = x.shape.at(0);
  const std::int64_t channels = weights.shape.at(1);
  reject_if(channels == 0 || x.shape.at(1) % channels != 0, "the channels do not divide into groups");
  const std::int64_t groups = x.shape[1] / channels;
  const std::int64_t outputs = weights.shape[0] / groups;
  const std::int64_t places = element_count(window.outputs);
  const std::int64_t taps = element_count(window.taps);
  const auto spread = [&](const BoundedTensor& part, std::int64_t columns, std::int64_t wanted) {
    const View view = View::dense({groups, outputs, columns}).broadcast_to({batch, groups, outputs, wanted});
    return BoundedTensor(viewed(part, view).rows, {batch * groups, outputs, wanted});
  };
  const View by_tap = View::dense({batch * x.shape[1], places, taps}).permuted({0, 2, 1});
  const BoundedTensor columns(viewed(windows(x, window, {}), by_tap).rows,
                              {batch * groups, channels * taps, places});
  const BoundedTensor addend = spread(bias, 1, places);
  Shape shape{batch, weights.shape[0]};
  shape.insert(shape.end(), window.outputs.begin(), window.outputs.end());
  return {batched_product(spread(weights, channels * taps, channels * taps), columns, &addend).rows, shape};
}

}  // namespace conformance
