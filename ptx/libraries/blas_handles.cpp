// The handles of cuBLAS and cuBLASLt, their settings, and what the libraries say about themselves.
#include <algorithm>

#include "ptx/libraries/blas.hpp"

namespace conformance::ptx::libraries::blas {
namespace {

constexpr std::array version{13, 1, 0};
constexpr int version_number = version[0] * 10000 + version[1] * 100 + version[2];

LibraryStatus status_of(int value) {
  static constexpr std::array all{
      LibraryStatus{0, "CUBLAS_STATUS_SUCCESS", "success"},
      not_initialized,
      LibraryStatus{3, "CUBLAS_STATUS_ALLOC_FAILED", "an allocation failed"},
      invalid_value,
      LibraryStatus{8, "CUBLAS_STATUS_ARCH_MISMATCH", "the device lacks a feature"},
      LibraryStatus{11, "CUBLAS_STATUS_MAPPING_ERROR", "an access to memory failed"},
      execution_failed,
      LibraryStatus{14, "CUBLAS_STATUS_INTERNAL_ERROR", "an internal error"},
      not_supported,
      LibraryStatus{16, "CUBLAS_STATUS_LICENSE_ERROR", "a licence is missing"}};
  const auto* const found = std::ranges::find(all, value, &LibraryStatus::value);
  return found != all.end() ? *found : LibraryStatus{value, "<unknown>", "<unknown>"};
}

template <class T>
int get(const void* handle, T Handle::* setting, T* value) {
  return answer([&](Device&) { give(value, handles().at(handle).*setting); });
}

template <class T>
int set(const void* handle, T Handle::* setting, T value, bool is_valid) {
  return answer([&](Device&) {
    Handle& own = handles().at(handle);
    require(is_valid, "the setting has no such value");
    own.*setting = value;
  });
}

int create(void** handle) {
  return answer([&](Device&) { give(handle, handles().add({})); });
}

// Both libraries' documents say that this waits for the device.
int destroy(const void* handle) {
  return answer([&](Device& device) {
    handles().remove(handle);
    device.streams.finish_all();
  });
}

int get_property(int part, int* value) {
  return answer([&](Device&) { give_part_of_version(value, part, version); });
}

}  // namespace

LIBRARY_API(cublasCreate_v2)(void** handle) { return create(handle); }
LIBRARY_API(cublasLtCreate)(void** handle) { return create(handle); }
LIBRARY_API(cublasDestroy_v2)(void* handle) { return destroy(handle); }
LIBRARY_API(cublasLtDestroy)(void* handle) { return destroy(handle); }

LIBRARY_API(cublasSetStream_v2)(void* handle, void* stream) {
  return set(handle, &Handle::stream, stream, true);
}
LIBRARY_API(cublasGetStream_v2)(void* handle, void** stream) { return get(handle, &Handle::stream, stream); }
LIBRARY_API(cublasSetPointerMode_v2)(void* handle, int mode) {
  return set(handle, &Handle::pointer_mode, mode, mode == 0 || mode == 1);
}
LIBRARY_API(cublasGetPointerMode_v2)(void* handle, int* mode) {
  return get(handle, &Handle::pointer_mode, mode);
}
LIBRARY_API(cublasSetMathMode)(void* handle, int mode) {
  return set(handle, &Handle::math_mode, mode, mode >= 0 && mode < 32);
}
LIBRARY_API(cublasGetMathMode)(void* handle, int* mode) { return get(handle, &Handle::math_mode, mode); }
LIBRARY_API(cublasSetAtomicsMode)(void* handle, int mode) {
  return set(handle, &Handle::atomics_mode, mode, mode == 0 || mode == 1);
}
LIBRARY_API(cublasGetAtomicsMode)(void* handle, int* mode) {
  return get(handle, &Handle::atomics_mode, mode);
}
LIBRARY_API(cublasSetSmCountTarget)(void* handle, int count) {
  return set(handle, &Handle::multiprocessor_target, count, count >= 0);
}
LIBRARY_API(cublasGetSmCountTarget)(void* handle, int* count) {
  return get(handle, &Handle::multiprocessor_target, count);
}
LIBRARY_API(cublasSetEmulationStrategy)(void* handle, int strategy) {
  return set(handle, &Handle::emulation_strategy, strategy, strategy >= 0 && strategy <= 2);
}
LIBRARY_API(cublasGetEmulationStrategy)(void* handle, int* strategy) {
  return get(handle, &Handle::emulation_strategy, strategy);
}
LIBRARY_API(cublasSetWorkspace_v2)(void* handle, void* workspace, std::size_t bytes) {
  return answer([&](Device& device) {
    handles().at(handle);
    check_workspace(device, workspace, bytes, 256);
  });
}

LIBRARY_API(cublasGetVersion_v2)(void* /*handle*/, int* number) {
  return answer([&](Device&) { give(number, version_number); });
}
CUDA_EXPORT std::size_t cublasLtGetVersion() { return version_number; }
LIBRARY_API(cublasGetProperty)(int part, int* value) { return get_property(part, value); }
LIBRARY_API(cublasLtGetProperty)(int part, int* value) { return get_property(part, value); }
CUDA_EXPORT std::size_t cublasGetCudartVersion() { return 13000; }
CUDA_EXPORT std::size_t cublasLtGetCudartVersion() { return cublasGetCudartVersion(); }

CUDA_EXPORT const char* cublasGetStatusName(int status) { return status_of(status).name; }
CUDA_EXPORT const char* cublasLtGetStatusName(int status) { return status_of(status).name; }
CUDA_EXPORT const char* cublasGetStatusString(int status) { return status_of(status).meaning; }
CUDA_EXPORT const char* cublasLtGetStatusString(int status) { return status_of(status).meaning; }

}  // namespace conformance::ptx::libraries::blas
