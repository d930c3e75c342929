// Device memory between unmapped addresses. cudaMalloc's neighbours would hide an access past the end.
#pragma once

#include <cuda.h>

#include "device/runtime/runtime.hpp"

namespace conformance::cuda {

class VirtualMemory {
 public:
  explicit VirtualMemory(int device);

  std::size_t granule() const { return granule_; }
  Region map(std::size_t bytes) const;
  void unmap(const Region& region) const noexcept;

 private:
  CUmemAllocationProp properties_{};
  std::size_t granule_ = 0;
  std::size_t guard_ = 0;

  // Looked up at run time, so that the program starts on a machine with no driver.
  decltype(&cuMemAddressReserve) reserve_;
  decltype(&cuMemAddressFree) free_;
  decltype(&cuMemCreate) create_;
  decltype(&cuMemRelease) release_;
  decltype(&cuMemMap) map_;
  decltype(&cuMemUnmap) unmap_;
  decltype(&cuMemSetAccess) set_access_;
};

}  // namespace conformance::cuda
