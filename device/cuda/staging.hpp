// Transfers through pinned buffers, one per thread at work, so that threads do not queue inside the driver.
#pragma once

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <vector>

namespace conformance::cuda {

class Staging {
 public:
  /// Pins all its memory now, since doing so later could hold up a stalled stream or spoil a capture.
  Staging();

  void upload(std::byte* to, const std::byte* from, std::size_t bytes);
  void download(std::byte* to, const std::byte* from, std::size_t bytes);

 private:
  struct Lane {
    std::byte* buffer;
    cudaStream_t stream;
  };
  class Loan;

  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<Lane> idle_;
};

}  // namespace conformance::cuda
