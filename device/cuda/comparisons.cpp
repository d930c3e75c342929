#include "device/cuda/comparisons.hpp"

#include <algorithm>
#include <utility>

#include "device/cuda/errors.hpp"
#include "device/cuda/service_kernels.hpp"

namespace conformance::cuda {

Comparisons::Comparisons() {
  check(cudaMalloc(reinterpret_cast<void**>(&differences_), capacity * sizeof(*differences_)));
  check(cudaMallocHost(reinterpret_cast<void**>(&host_differences_), (capacity + 1) * sizeof(*differences_)));
  check(cudaMalloc(reinterpret_cast<void**>(&counted_), sizeof(Differences)));
  check(cudaMemset(differences_, 0xFF, capacity * sizeof(*differences_)));
  check(cudaDeviceSynchronize());
  any_difference_ = new (host_differences_ + capacity) bool(false);
}

Offsets Comparisons::first_differences(std::span<const Span> spans, cudaStream_t stream) {
  Offsets offsets(spans.size());
  for (std::size_t first = 0; first == 0 || first < spans.size(); first += capacity) {
    const std::size_t count = std::min(capacity, spans.size() - first);
    enqueue_comparisons(spans.subspan(first, count), differences_, any_difference_, stream);
    check(cudaDeviceSynchronize());
    if (!std::exchange(*any_difference_, false)) continue;
    const std::size_t bytes = count * sizeof(*differences_);
    check(cudaMemcpyAsync(host_differences_, differences_, bytes, cudaMemcpyDeviceToHost, stream));
    check(cudaMemsetAsync(differences_, 0xFF, bytes, stream));
    check(cudaStreamSynchronize(stream));
    for (std::size_t i = 0; i < count; ++i) {
      if (host_differences_[i] != ~0ULL) offsets[first + i] = host_differences_[i];
    }
  }
  return offsets;
}

Differences Comparisons::count(const std::byte* a, const std::byte* b, DType dtype, std::int64_t elements,
                               cudaStream_t stream) {
  Differences found;
  check(cudaMemcpyAsync(counted_, &found, sizeof(found), cudaMemcpyHostToDevice, stream));
  enqueue_difference_count(a, b, dtype, elements, counted_, stream);
  check(cudaMemcpyAsync(&found, counted_, sizeof(found), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  return found;
}

}  // namespace conformance::cuda
