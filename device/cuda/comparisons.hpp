// Comparisons on the device, with the buffers that their answers need.
#pragma once

#include <cuda_runtime_api.h>

#include "device/runtime/runtime.hpp"

namespace conformance::cuda {

class Comparisons {
 public:
  Comparisons();
  Offsets first_differences(std::span<const Span> spans, cudaStream_t stream);
  Differences count(const std::byte* a, const std::byte* b, DType dtype, std::int64_t elements,
                    cudaStream_t stream);

 private:
  static constexpr std::size_t capacity = 256;

  unsigned long long* differences_ = nullptr;
  unsigned long long* host_differences_ = nullptr;
  Differences* counted_ = nullptr;
  bool* any_difference_ = nullptr;  ///< Written by the device. It spares most comparisons a copy.
};

}  // namespace conformance::cuda
