#pragma once

#include "tests/faults/state_window.cuh"

namespace variants {

template <class T>
struct Recurrence {
  const T *query, *key, *value, *past, *decay, *beta;
  T *output, *present;
  std::int64_t batch, tokens, query_heads, key_heads, heads, rows, columns, decays, betas;
  float scale;
  Window window;
};

}  // namespace variants
