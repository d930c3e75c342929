// Convolution and pooling, over the last axes of a tensor.
#pragma once

#include "reference/model/bounded_tensor.hpp"

namespace conformance {

/// Each list has an entry for every axis that the window moves along.
struct Window {
  Shape outputs;
  Shape taps;
  Shape strides;
  /// Before the first element.
  Shape padding;
  Shape dilations;
  /// The window moves over the outputs, and each takes from the inputs whose windows cover it.
  bool is_transposed = false;
};

/// Those axes become the outputs, and then one of all taps. A reduction of each row then makes a pooling.
BoundedTensor windows(const BoundedTensor& x, const Window& window, Bound outside);

/// `x` is [batch, channels, ...], `weights` [outputs, channels of a group, taps...] and `bias` [outputs]. The
/// sums may be in any order. The transforms of Winograd and Fourier err by more.
BoundedTensor convolve(const BoundedTensor& x, const BoundedTensor& weights, const BoundedTensor& bias,
                       const Window& window);

}  // namespace conformance
