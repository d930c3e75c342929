// The stand-in for CUDA's driver. Its handles and its statuses are the runtime's, whose functions do its
// work.
#pragma once

#include "ptx/cudart/tasks.hpp"

/// Defines a function of the driver that takes the same words as one of the runtime.
#define SAME_AS(name, of_runtime)                                                                         \
  extern "C" conformance::ptx::Status of_runtime##_by_words(CUDA_WORDS(std::uintptr_t)) asm(#of_runtime); \
  CUDA_STREAM_API(name)(CUDA_WORDS(std::uintptr_t)) { return of_runtime##_by_words(CUDA_WORDS()); }

/// For a setting that changes no result.
#define DOES_NOTHING(name) \
  CUDA_API(name)() { return conformance::ptx::Status::success; }

namespace conformance::ptx {

/// The only one.
void* context();

}  // namespace conformance::ptx
