// Comparisons on the device whose answers are collected together.
#pragma once

#include <cuda_runtime_api.h>

#include "device/runtime.hpp"

namespace conformance::cuda {

class Comparisons {
 public:
  Comparisons();
  std::function<Offsets()> enqueue(std::span<const Span> spans, cudaStream_t stream);
  Differences count(const std::byte* a, const std::byte* b, DType dtype, std::int64_t elements,
                    cudaStream_t stream);

 private:
  /// The answers that one comparison still awaits. They follow those of the one before it.
  struct Awaited {
    std::shared_ptr<Offsets> offsets;
    std::size_t first;
    std::size_t count;
  };
  static constexpr std::size_t capacity = 1024;

  void collect(cudaStream_t stream);

  std::vector<Awaited> awaited_;
  std::size_t used_ = 0;
  unsigned long long* differences_ = nullptr;
  unsigned long long* host_differences_ = nullptr;
  Differences* counted_ = nullptr;
  bool* any_difference_ = nullptr;  ///< Written by the device. It spares most comparisons a copy.
};

}  // namespace conformance::cuda
