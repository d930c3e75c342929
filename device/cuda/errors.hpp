#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "device/runtime/runtime.hpp"

namespace conformance::cuda {

inline std::string describe(cudaError_t error) {
  return std::string(cudaGetErrorString(error)) + " (" + cudaGetErrorName(error) + ")";
}

inline void check(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return;
    case cudaErrorMemoryAllocation:
      cudaGetLastError();
      throw OutOfMemory("the GPU's memory is exhausted");
    case cudaErrorIllegalAddress:
      throw DeviceFault(DeviceFault::Kind::illegal_address, describe(error));
    case cudaErrorMisalignedAddress:
      throw DeviceFault(DeviceFault::Kind::misaligned, describe(error));
    default:
      throw DeviceFault(DeviceFault::Kind::other, describe(error));
  }
}

}  // namespace conformance::cuda
