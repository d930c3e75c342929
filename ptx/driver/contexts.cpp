// The device and its one context, and the streams, events and graphs in that.
#include <cstring>

#include "ptx/driver/api.hpp"

namespace conformance::ptx {
namespace {

template <class T>
Status answer_with(T* to, std::type_identity_t<T> value) {
  if (to != nullptr) *to = value;
  return to != nullptr ? Status::success : Status::invalid_value;
}

}  // namespace

extern "C" const char* cudaGetErrorString(Status status);

void* context() { return &Device::instance().streams; }

DOES_NOTHING(cuInit)
SAME_AS(cuDriverGetVersion, cudaDriverGetVersion)
CUDA_API(cuGetErrorName)(Status status, const char** name) {
  return answer_with(name, words_for(status).first);
}
CUDA_API(cuGetErrorString)(Status status, const char** text) {
  return answer_with(text, cudaGetErrorString(status));
}

SAME_AS(cuDeviceGetCount, cudaGetDeviceCount)
SAME_AS(cuDeviceGetAttribute, cudaDeviceGetAttribute)
SAME_AS(cuDeviceGetDefaultMemPool, cudaDeviceGetDefaultMemPool)
SAME_AS(cuDeviceGetMemPool, cudaDeviceGetDefaultMemPool)
CUDA_API(cuDeviceGet)(int* device, int number) {
  return number == 0 ? answer_with(device, 0) : Status::invalid_device;
}
CUDA_API(cuDeviceGetName)(char* name, int room) {
  std::snprintf(name, static_cast<std::size_t>(room), "%s", device_name);
  return Status::success;
}
CUDA_API(cuDeviceGetUuid)(std::array<char, 16>* id) { return answer_with(id, {}); }
CUDA_API(cuDeviceGetUuid_v2)(std::array<char, 16>* id) { return answer_with(id, {}); }
CUDA_API(cuDeviceTotalMem_v2)(std::size_t* bytes) { return answer_with(bytes, Heap::total_bytes()); }
CUDA_API(cuDeviceComputeCapability)(int* major, int* minor) {
  return answer([&](Device& device) {
    give(major, device.architecture().number / 10);
    give(minor, device.architecture().number % 10);
  });
}

CUDA_API(cuDevicePrimaryCtxRetain)(void** own) { return answer_with(own, context()); }
CUDA_API(cuDevicePrimaryCtxGetState)(int /*device*/, unsigned* flags, int* is_active) {
  answer_with(flags, 0);
  return answer_with(is_active, 1);
}
DOES_NOTHING(cuDevicePrimaryCtxRelease)
DOES_NOTHING(cuDevicePrimaryCtxRelease_v2)
DOES_NOTHING(cuDevicePrimaryCtxSetFlags_v2)
SAME_AS(cuDevicePrimaryCtxReset_v2, cudaDeviceReset)
CUDA_API(cuCtxCreate_v2)(void** own) { return answer_with(own, context()); }
CUDA_API(cuCtxCreate_v3)(void** own) { return answer_with(own, context()); }
CUDA_API(cuCtxCreate_v4)(void** own) { return answer_with(own, context()); }
SAME_AS(cuCtxDestroy_v2, cudaDeviceSynchronize)
CUDA_API(cuCtxGetCurrent)(void** own) { return answer_with(own, context()); }
DOES_NOTHING(cuCtxSetCurrent)
DOES_NOTHING(cuCtxPushCurrent_v2)
CUDA_API(cuCtxPopCurrent_v2)(void** own) {
  return own == nullptr ? Status::success : answer_with(own, context());
}
CUDA_API(cuCtxGetDevice)(int* device) { return answer_with(device, 0); }
CUDA_API(cuCtxGetDevice_v2)(int* device) { return answer_with(device, 0); }
CUDA_API(cuCtxGetId)(void* /*context*/, std::uint64_t* id) { return answer_with(id, 1); }
CUDA_API(cuCtxGetFlags)(unsigned* flags) { return answer_with(flags, 0); }
CUDA_API(cuCtxGetApiVersion)(void* /*context*/, unsigned* version) { return answer_with(version, 3020); }
SAME_AS(cuCtxGetLimit, cudaDeviceGetLimit)
SAME_AS(cuCtxSetLimit, cudaDeviceSetLimit)
SAME_AS(cuCtxGetStreamPriorityRange, cudaDeviceGetStreamPriorityRange)
SAME_AS(cuCtxSynchronize, cudaDeviceSynchronize)
SAME_AS(cuCtxSynchronize_v2, cudaDeviceSynchronize)
DOES_NOTHING(cuCtxSetCacheConfig)
DOES_NOTHING(cuProfilerStart)
DOES_NOTHING(cuProfilerStop)
// The log of errors stays empty.
DOES_NOTHING(cuLogsRegisterCallback)
DOES_NOTHING(cuLogsUnregisterCallback)
DOES_NOTHING(cudaLogsRegisterCallback)
DOES_NOTHING(cudaLogsUnregisterCallback)

SAME_AS(cuStreamCreate, cudaStreamCreateWithFlags)
SAME_AS(cuStreamCreateWithPriority, cudaStreamCreateWithPriority)
SAME_AS(cuStreamDestroy_v2, cudaStreamDestroy)
SAME_AS(cuStreamGetFlags, cudaStreamGetFlags)
SAME_AS(cuStreamGetPriority, cudaStreamGetPriority)
SAME_AS(cuStreamGetId, cudaStreamGetId)
SAME_AS(cuStreamGetDevice, cudaStreamGetDevice)
CUDA_STREAM_API(cuStreamGetCtx)(void* /*stream*/, void** own) { return answer_with(own, context()); }
CUDA_STREAM_API(cuStreamGetCtx_v2)(void* /*stream*/, void** own, void** green) {
  answer_with(green, nullptr);
  return answer_with(own, context());
}
SAME_AS(cuStreamSynchronize, cudaStreamSynchronize)
SAME_AS(cuStreamQuery, cudaStreamQuery)
SAME_AS(cuStreamWaitEvent, cudaStreamWaitEvent)
SAME_AS(cuStreamAddCallback, cudaStreamAddCallback)
SAME_AS(cuLaunchHostFunc, cudaLaunchHostFunc)

SAME_AS(cuEventCreate, cudaEventCreateWithFlags)
SAME_AS(cuEventDestroy_v2, cudaEventDestroy)
SAME_AS(cuEventRecord, cudaEventRecord)
SAME_AS(cuEventRecordWithFlags, cudaEventRecordWithFlags)
SAME_AS(cuEventSynchronize, cudaEventSynchronize)
SAME_AS(cuEventQuery, cudaEventQuery)
SAME_AS(cuEventElapsedTime, cudaEventElapsedTime)
SAME_AS(cuEventElapsedTime_v2, cudaEventElapsedTime)

SAME_AS(cuThreadExchangeStreamCaptureMode, cudaThreadExchangeStreamCaptureMode)
SAME_AS(cuStreamBeginCapture_v2, cudaStreamBeginCapture)
SAME_AS(cuStreamEndCapture, cudaStreamEndCapture)
SAME_AS(cuStreamIsCapturing, cudaStreamIsCapturing)
SAME_AS(cuStreamGetCaptureInfo_v2, cudaStreamGetCaptureInfo)
SAME_AS(cuStreamGetCaptureInfo_v3, cudaStreamGetCaptureInfo)
SAME_AS(cuGraphInstantiateWithFlags, cudaGraphInstantiateWithFlags)
SAME_AS(cuGraphUpload, cudaGraphUpload)
SAME_AS(cuGraphLaunch, cudaGraphLaunch)
SAME_AS(cuGraphExecDestroy, cudaGraphExecDestroy)
SAME_AS(cuGraphDestroy, cudaGraphDestroy)

}  // namespace conformance::ptx
