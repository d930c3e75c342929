#include "ptx/device/status.hpp"

#include <map>

namespace conformance::ptx {

std::pair<const char*, const char*> words_for(Status status) {
  using enum Status;
  static const std::map<Status, std::pair<const char*, const char*>> words{
      {success, {"cudaSuccess", "no error"}},
      {invalid_value, {"cudaErrorInvalidValue", "invalid argument"}},
      {out_of_memory, {"cudaErrorMemoryAllocation", "out of memory"}},
      {invalid_configuration, {"cudaErrorInvalidConfiguration", "the launch is beyond CUDA's limits"}},
      {invalid_cluster_size, {"cudaErrorInvalidClusterSize", "the cluster is beyond CUDA's limits"}},
      {invalid_symbol, {"cudaErrorInvalidSymbol", "no such variable on the device"}},
      {invalid_pitch, {"cudaErrorInvalidPitchValue", "a pitch is less than its width"}},
      {invalid_copy_direction, {"cudaErrorInvalidMemcpyDirection", "no such direction of a copy"}},
      {not_permitted, {"cudaErrorNotPermitted", "not permitted"}},
      {graph_update_failure, {"cudaErrorGraphExecUpdateFailure", "the graph has other nodes or edges"}},
      {invalid_device_function, {"cudaErrorInvalidDeviceFunction", "no such kernel"}},
      {invalid_device, {"cudaErrorInvalidDevice", "no such device"}},
      {file_not_found, {"cudaErrorFileNotFound", "no such file"}},
      {invalid_handle, {"cudaErrorInvalidResourceHandle", "no such stream or event"}},
      {illegal_state, {"cudaErrorIllegalState", "not allowed in this state"}},
      {symbol_not_found, {"cudaErrorSymbolNotFound", "no such symbol"}},
      {not_ready, {"cudaErrorNotReady", "not ready"}},
      {illegal_address, {"cudaErrorIllegalAddress", "an illegal memory access"}},
      {timeout, {"cudaErrorLaunchTimeout", "a kernel ran for too long"}},
      {assertion, {"cudaErrorAssert", "an assertion failed on the device"}},
      {misaligned_address, {"cudaErrorMisalignedAddress", "a misaligned access"}},
      {launch_failure, {"cudaErrorLaunchFailure", "a kernel failed"}},
      {cooperative_launch_too_large,
       {"cudaErrorCooperativeLaunchTooLarge", "more blocks than can be resident"}},
      {not_supported, {"cudaErrorNotSupported", "the PTX interpreter cannot do this"}},
      {capture_unsupported, {"cudaErrorStreamCaptureUnsupported", "not allowed during a capture"}},
      {capture_invalidated, {"cudaErrorStreamCaptureInvalidated", "an earlier call has spoilt the capture"}},
      {capture_unjoined, {"cudaErrorStreamCaptureUnjoined", "work on another stream was not joined"}},
      {capture_isolation, {"cudaErrorStreamCaptureIsolation", "a capture would wait for work outside it"}},
      {capture_implicit, {"cudaErrorStreamCaptureImplicit", "the default stream would wait for a capture"}}};
  return words.contains(status) ? words.at(status) : std::pair{"cudaErrorUnknown", "unknown error"};
}

}  // namespace conformance::ptx
