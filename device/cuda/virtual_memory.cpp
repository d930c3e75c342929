#include "device/cuda/virtual_memory.hpp"

#include <algorithm>

#include "device/cuda/errors.hpp"

namespace conformance::cuda {
namespace {

template <class Function>
Function* entry_point(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr));
#else
  check(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr));
#endif
  if (address == nullptr) throw std::runtime_error(std::string("the CUDA driver lacks ") + name);
  return reinterpret_cast<Function*>(address);
}

#define CONFORMANCE_ENTRY_POINT(name) entry_point<decltype(name)>(#name)

}  // namespace

VirtualMemory::VirtualMemory(int device)
    : reserve_(CONFORMANCE_ENTRY_POINT(cuMemAddressReserve)),
      free_(CONFORMANCE_ENTRY_POINT(cuMemAddressFree)),
      create_(CONFORMANCE_ENTRY_POINT(cuMemCreate)),
      release_(CONFORMANCE_ENTRY_POINT(cuMemRelease)),
      map_(CONFORMANCE_ENTRY_POINT(cuMemMap)),
      unmap_(CONFORMANCE_ENTRY_POINT(cuMemUnmap)),
      set_access_(CONFORMANCE_ENTRY_POINT(cuMemSetAccess)) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  if (CONFORMANCE_ENTRY_POINT(cuMemGetAllocationGranularity)(
          &granule_, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM) != CUDA_SUCCESS) {
    throw std::runtime_error("this GPU has no virtual memory management, which guard pages need");
  }
  guard_ = std::max(granule_, Region::guard_bytes);
}

Region VirtualMemory::map(std::size_t bytes) const {
  CUdeviceptr reservation = 0;
  CUresult result = reserve_(&reservation, bytes + 2 * guard_, granule_, 0, 0);
  const CUdeviceptr base = reservation + guard_;
  const Region region{reinterpret_cast<std::byte*>(base), bytes, Memory::device};
  if (result == CUDA_SUCCESS) {
    CUmemGenericAllocationHandle handle = 0;
    result = create_(&handle, bytes, &properties_, 0);
    if (result == CUDA_SUCCESS) {
      const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      result = map_(base, bytes, 0, handle, 0);
      release_(handle);  // The mapping keeps the memory alive.
      if (result == CUDA_SUCCESS) result = set_access_(base, bytes, &access, 1);
    }
    if (result == CUDA_SUCCESS) return region;
    unmap(region);
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    throw OutOfMemory("no room for another " + std::to_string(bytes >> 20) + " MiB in the GPU's memory");
  }
  throw DeviceFault(DeviceFault::Kind::other,
                    "mapping GPU memory failed with CUresult " + std::to_string(result));
}

void VirtualMemory::unmap(const Region& region) const noexcept {
  const auto base = reinterpret_cast<CUdeviceptr>(region.base);
  unmap_(base, region.bytes);
  free_(base - guard_, region.bytes + 2 * guard_);
}

}  // namespace conformance::cuda
