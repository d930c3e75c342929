// Float32 evaluations as kernels make them, for holding bounds to.
#pragma once

#include <random>
#include <vector>

#include "reference/numbers/bound.hpp"

namespace conformance {

inline bool allows(Bound bound, float x) {
  if (bound.is_unconstrained() || (std::isnan(bound.value) && std::isnan(x))) return true;
  return static_cast<float>(bound.low()) <= x && x <= static_cast<float>(bound.high());
}

inline float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

/// Combines random pairs until one value is left.
template <class Combine>
float in_random_order(std::vector<float> items, std::mt19937& random, Combine combine) {
  for (; items.size() > 1; items.pop_back()) {
    std::swap(items[random() % items.size()], items.back());
    float& other = items[random() % (items.size() - 1)];
    other = combine(other, items.back());
  }
  return items.front();
}

}  // namespace conformance
