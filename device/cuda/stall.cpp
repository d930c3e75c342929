#include "device/cuda/stall.hpp"

#include <sys/prctl.h>

#include "device/cuda/driver.hpp"
#include "device/cuda/errors.hpp"

namespace conformance::cuda {
namespace {

/// Several times what a kernel that was just launched on another stream needs to start.
constexpr std::chrono::microseconds head_start{40};

}  // namespace

Stall::Stall() {
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, sizeof(*released_)));
  released_ = new (pinned) std::atomic<std::uint32_t>(0);
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void Stall::begin(cudaStream_t stream, std::chrono::microseconds patience) {
  static const auto wait_until_reached =
      driver_function<cudaStream_t, void*, std::uint32_t, unsigned>("cuStreamWaitValue32_v2");
  const std::scoped_lock lock(mutex_);
  if (wait_until_reached == nullptr || wait_until_reached(stream, released_, ++begun_, 0) != 0) {
    check(cudaDeviceSynchronize());
    throw std::runtime_error("the driver cannot hold a stream back");
  }
  deadline_ = std::chrono::steady_clock::now() + patience;
  changed_.notify_one();
}

bool Stall::end() {
  const std::scoped_lock lock(mutex_);
  if (!deadline_) return false;
  const auto then = std::chrono::steady_clock::now() + head_start;
  while (std::chrono::steady_clock::now() < then) {
  }
  release();
  return true;
}

void Stall::release() {
  released_->store(begun_);
  deadline_.reset();
}

void Stall::watch(const std::stop_token& stop) {
  prctl(PR_SET_TIMERSLACK, 1);  // Linux would otherwise add 50 microseconds to each stall that runs out.
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return deadline_.has_value(); })) {
    const std::uint32_t own = begun_;
    const auto deadline = deadline_.value_or(std::chrono::steady_clock::time_point{});
    if (!changed_.wait_until(lock, stop, deadline, [&] { return begun_ != own; }) && deadline_) release();
  }
}

}  // namespace conformance::cuda
