// Transfers through pinned buffers, one per thread at work, so that threads do not queue inside the driver.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <mutex>
#include <vector>

namespace conformance::cuda {

class Staging {
 public:
  void upload(std::byte* to, const std::byte* from, std::size_t bytes);
  void download(std::byte* to, const std::byte* from, std::size_t bytes);

 private:
  struct Lane {
    void* buffer = nullptr;
    cudaStream_t stream = nullptr;
  };
  template <class Step>
  void in_pieces(std::size_t bytes, Step step);

  std::mutex mutex_;
  std::vector<Lane> idle_;
};

}  // namespace conformance::cuda
