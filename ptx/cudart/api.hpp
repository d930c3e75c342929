// The stand-in for CUDA's runtime is written against its ABI, so that it builds without the toolkit.
#pragma once

#include "ptx/device/device.hpp"

/// Begins the definition of a function of the runtime, which a program built for per-thread default streams
/// knows by other names.
#define CUDA_API(name)                                                                                       \
  asm(".globl " #name "_ptsz, " #name "_ptds\n.set " #name "_ptsz, " #name "\n.set " #name "_ptds, " #name); \
  extern "C" [[gnu::visibility("default")]] conformance::ptx::Status name

#define CUDA_EXPORT extern "C" [[gnu::visibility("default")]]

namespace conformance::ptx {

/// Does `work` under the device's lock, and gives what it throws as the thread's last error.
Status answer(const std::function<void(Device&)>& work);
/// For what the stand-in cannot do. Nothing runs after it, so it is never taken for a pass.
Status lacking(const std::string& what);

/// For a call such as cudaMalloc, which a capture forbids unless it or the thread is relaxed.
void forbid_unsafe_call(Device& device);

template <class T>
void give(T* to, std::type_identity_t<T> value) {
  require(to != nullptr);
  *to = value;
}

}  // namespace conformance::ptx
