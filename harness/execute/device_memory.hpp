// Guarded regions, pooled since mapping one costs more than a small case, and tensors that rest in them.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "device/runtime/runtime.hpp"
#include "reference/model/tensor.hpp"

namespace conformance {

/// A tensor of up to so many bytes is made on the host, where a copy of it stays.
inline constexpr std::size_t upload_piece = std::size_t{1} << 20;

/// Must outlive what it hands out.
class DeviceMemory {
 public:
  DeviceMemory(Runtime& runtime, bool on_gpu, int threads)
      : runtime_(runtime), on_gpu_(on_gpu), threads_(threads) {}
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory() { release_idle(); }

  /// At least `bytes`. It returns to the pool with its last owner.
  std::shared_ptr<const Region> allocate(std::size_t bytes, Memory memory);

  /// An uninitialised tensor in device memory.
  Tensor allocate(const TensorSpec& spec);
  void upload(const Tensor& tensor, std::byte* to);
  /// `tensor` itself if it is in device memory already, or else a copy there.
  Tensor resident(const Tensor& tensor);
  void make_resident(Tensors& tensors) {
    for (auto& [name, tensor] : tensors) tensor = resident(tensor);
  }
  /// A tensor over memory that something else owns.
  Tensor borrowed(const TensorSpec& spec, std::byte* address,
                  std::shared_ptr<const Region> owner = nullptr) const;
  /// Between cases: gives back what a large one has left in the pool.
  void trim();
  void release_idle();
  /// In use, or in the pool.
  std::size_t mapped_bytes() const { return mapped_bytes_; }
  /// Null for a tensor that is not in device memory.
  static std::byte* address_of(const Tensor& tensor);

 private:
  struct Loan;

  void take_back(const Region& region);

  Runtime& runtime_;
  bool on_gpu_;
  int threads_;
  /// Oldest first, so that an address which an implementation has kept is not soon right again.
  std::map<std::pair<Memory, std::size_t>, std::deque<Region>> idle_;
  std::size_t idle_regions_ = 0;
  std::size_t idle_bytes_ = 0;
  std::size_t mapped_bytes_ = 0;
};

}  // namespace conformance
