// Functions that only newer drivers have, and so newer toolkits' headers. They are declared where they are
// used.
#pragma once

#include <dlfcn.h>

namespace conformance::cuda {

/// Null if the driver lacks it. Each returns 0 for success.
template <class... Parameters>
auto driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<int (*)(Parameters...)>(driver != nullptr ? dlsym(driver, name) : nullptr);
}

}  // namespace conformance::cuda
