#include <utility>

#include "ptx/cudart/api.hpp"

namespace conformance::ptx {
namespace {

thread_local Status last_error = Status::success;

}  // namespace

Status answer(const std::function<void(Device&)>& work) {
  Device& device = Device::instance();
  const std::scoped_lock lock(device.mutex);
  try {
    device.throw_if_failed();
    try {
      work(device);
    } catch (const ReadError& error) {
      device.fail({Finding::Kind::unsupported, error.what()});
    }
    device.throw_if_failed();
    return Status::success;
  } catch (const ApiError& error) {
    return last_error = error.status;
  } catch (const std::exception&) {  // Only the host's allocations throw anything else.
    return last_error = Status::out_of_memory;
  }
}

Status lacking(const std::string& what) {
  return answer([&](Device& device) {
    device.fail({Finding::Kind::unsupported, "the stand-in CUDA runtime lacks " + what});
  });
}

CUDA_API(cudaPeekAtLastError)() {
  answer([](Device&) {});
  return last_error;
}
CUDA_API(cudaGetLastError)() {
  cudaPeekAtLastError();
  return std::exchange(last_error, Status::success);
}
CUDA_EXPORT const char* cudaGetErrorName(Status status) { return words_for(status).first; }
CUDA_EXPORT const char* cudaGetErrorString(Status status) { return words_for(status).second; }

// A program that only links to these still loads.
#define LACKING(name) \
  CUDA_API(name)() { return lacking(#name); }
#include "ptx/cudart/lacking.def"

}  // namespace conformance::ptx
