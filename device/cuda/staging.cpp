#include "device/cuda/staging.hpp"

#include <algorithm>
#include <cstring>

#include "device/cuda/errors.hpp"

namespace conformance::cuda {

template <class Step>
void Staging::in_pieces(std::size_t bytes, Step step) {
  constexpr std::size_t piece = std::size_t{2} << 20;
  Lane lane;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    lane = idle_.back();
    idle_.pop_back();
  }
  if (lane.buffer == nullptr) {
    check(cudaMallocHost(&lane.buffer, piece));
    check(cudaStreamCreateWithFlags(&lane.stream, cudaStreamNonBlocking));
  }
  for (std::size_t done = 0; done < bytes; done += piece) step(lane, done, std::min(piece, bytes - done));
  const std::scoped_lock lock(mutex_);
  idle_.push_back(lane);
}

void Staging::upload(std::byte* to, const std::byte* from, std::size_t bytes) {
  in_pieces(bytes, [&](const Lane& lane, std::size_t offset, std::size_t count) {
    std::memcpy(lane.buffer, from + offset, count);
    check(cudaMemcpyAsync(to + offset, lane.buffer, count, cudaMemcpyDefault, lane.stream));
    check(cudaStreamSynchronize(lane.stream));
  });
}

void Staging::download(std::byte* to, const std::byte* from, std::size_t bytes) {
  in_pieces(bytes, [&](const Lane& lane, std::size_t offset, std::size_t count) {
    check(cudaMemcpyAsync(lane.buffer, from + offset, count, cudaMemcpyDefault, lane.stream));
    check(cudaStreamSynchronize(lane.stream));
    std::memcpy(to + offset, lane.buffer, count);
  });
}

}  // namespace conformance::cuda
