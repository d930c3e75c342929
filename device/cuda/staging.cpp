#include "device/cuda/staging.hpp"

#include <algorithm>
#include <cstring>

#include "device/cuda/errors.hpp"

namespace conformance::cuda {
namespace {

constexpr std::size_t lanes = 16;
constexpr std::size_t piece = std::size_t{1} << 20;

}  // namespace

/// A lane, which its thread may use even while another one captures a graph.
class Staging::Loan {
 public:
  explicit Loan(Staging& owner) : owner_(owner) {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    std::unique_lock lock(owner_.mutex_);
    owner_.returned_.wait(lock, [&] { return !owner_.idle_.empty(); });
    lane_ = owner_.idle_.back();
    owner_.idle_.pop_back();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    const std::scoped_lock lock(owner_.mutex_);
    owner_.idle_.push_back(lane_);
    owner_.returned_.notify_one();
  }

  std::byte* buffer() const { return lane_.buffer; }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) const {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, lane_.stream));
    check(cudaStreamSynchronize(lane_.stream));
  }

 private:
  Staging& owner_;
  Lane lane_{};
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

Staging::Staging() : idle_(lanes) {
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, lanes * piece));
  for (std::size_t i = 0; i < lanes; ++i) {
    idle_[i].buffer = static_cast<std::byte*>(pinned) + i * piece;
    check(cudaStreamCreateWithFlags(&idle_[i].stream, cudaStreamNonBlocking));
  }
}

void Staging::upload(std::byte* to, const std::byte* from, std::size_t bytes) {
  const Loan lane(*this);
  for (std::size_t done = 0; done < bytes; done += piece) {
    const std::size_t count = std::min(piece, bytes - done);
    std::memcpy(lane.buffer(), from + done, count);
    lane.copy(to + done, lane.buffer(), count);
  }
}

void Staging::download(std::byte* to, const std::byte* from, std::size_t bytes) {
  const Loan lane(*this);
  for (std::size_t done = 0; done < bytes; done += piece) {
    const std::size_t count = std::min(piece, bytes - done);
    lane.copy(lane.buffer(), from + done, count);
    std::memcpy(to + done, lane.buffer(), count);
  }
}

}  // namespace conformance::cuda
