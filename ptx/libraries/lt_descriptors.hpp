// cuBLASLt's descriptors, each a set of numbered attributes.
#pragma once

#include "ptx/libraries/blas.hpp"

namespace conformance::ptx::libraries::blas {

enum class OfLayout : int {
  type,
  order,
  rows,
  columns,
  leading,
  batches,
  batch_step,
  plane_step,
  batch_mode
};

enum class OfMatmul : int {
  compute_type,
  scale_type,
  pointer_mode,
  operation_a,
  operation_b,
  epilogue = 7,
  bias,
  bias_batch_step = 10,
  auxiliary,
  auxiliary_leading,
  auxiliary_batch_step,
  auxiliary_type = 22,
  bias_type = 26
};

enum class OfPreference : int {};

struct Attribute {
  std::size_t bytes;
  std::int64_t value = 0;
  /// If set, what the stand-in lacks unless the value is the first one.
  const char* lacking = nullptr;
};

template <class Name>
struct Descriptor {
  std::map<int, Attribute> attributes;

  std::int64_t operator[](Name name) const { return attributes.at(static_cast<int>(name)).value; }
};

/// Throws ApiError.
template <class Name>
Descriptor<Name>& descriptor_at(const void* handle);

}  // namespace conformance::ptx::libraries::blas
