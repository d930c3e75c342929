// Streams, events and captured graphs.
#include <algorithm>
#include <utility>

#include "ptx/cudart/api.hpp"

namespace conformance::ptx {
namespace {

using GraphWork = std::vector<Work>;
constexpr int relaxed_mode = 2;
thread_local int capture_mode = 0;

void finish(Device& device, const Event* event) {
  require(event != nullptr, Status::invalid_handle);
  require(!event->capture || event->capture->has_ended, Status::capture_unsupported);
  if (!event->capture) device.streams.finish(event->after);
}

Status call_back(void* stream, const std::function<void()>& function) {
  return answer([&](Device& device) {
    device.streams.submit(device.streams.find(stream), [function](const Stream&) { function(); });
  });
}

template <class T>
Status destroy(const T* object) {
  return answer([&](Device&) { delete object; });
}

}  // namespace

void forbid_unsafe_call(Device& device) {
  if (capture_mode != relaxed_mode) device.streams.forbid_during_capture(true);
}

CUDA_API(cudaDeviceSynchronize)() {
  return answer([](Device& device) {
    device.streams.forbid_during_capture(false);
    device.streams.finish_all();
    device.late_stores.settle();
  });
}
CUDA_API(cudaDeviceReset)() { return cudaDeviceSynchronize(); }

CUDA_API(cudaStreamCreateWithFlags)(void** stream, unsigned flags) {
  return answer([&](Device& device) { give(stream, &device.streams.create((flags & 1) == 0)); });
}
CUDA_API(cudaStreamCreate)(void** stream) { return cudaStreamCreateWithFlags(stream, 0); }
CUDA_API(cudaStreamCreateWithPriority)(void** stream, unsigned flags) {
  return cudaStreamCreateWithFlags(stream, flags);
}
CUDA_API(cudaStreamDestroy)(void* stream) {
  return answer([&](Device& device) { device.streams.destroy(device.streams.find(stream)); });
}
CUDA_API(cudaStreamGetFlags)(void* stream, unsigned* flags) {
  return answer([&](Device& device) {
    give(flags, stream == nullptr || device.streams.find(stream).is_blocking ? 0 : 1);
  });
}
CUDA_API(cudaStreamGetDevice)(void*, int* number) {
  return answer([&](Device&) { give(number, 0); });
}
CUDA_API(cudaStreamSetAttribute)() { return Status::success; }
CUDA_API(cudaStreamSynchronize)(void* stream) {
  return answer([&](Device& device) {
    device.streams.finish(device.streams.find(stream));
    device.late_stores.settle();
  });
}
// A program may ask until the answer is yes, and nothing else would move the work on.
CUDA_API(cudaStreamQuery)(void* stream) { return cudaStreamSynchronize(stream); }
CUDA_API(cudaStreamWaitEvent)(void* stream, const Event* event) {
  return answer([&](Device& device) {
    require(event != nullptr, Status::invalid_handle);
    device.streams.make_wait(device.streams.find(stream), *event);
  });
}
CUDA_API(cudaLaunchHostFunc)(void* stream, void (*function)(void*), void* data) {
  return call_back(stream, [=] { function(data); });
}
CUDA_API(cudaStreamAddCallback)(void* stream, void (*function)(void*, Status, void*), void* data) {
  return call_back(stream, [=] { function(stream, Status::success, data); });
}

CUDA_API(cudaEventCreate)(Event** event) {
  return answer([&](Device&) { give(event, new Event); });
}
CUDA_API(cudaEventCreateWithFlags)(Event** event) { return cudaEventCreate(event); }
CUDA_API(cudaEventDestroy)(Event* event) { return destroy(event); }
CUDA_API(cudaEventRecord)(Event* event, void* stream) {
  return answer([&](Device& device) {
    require(event != nullptr, Status::invalid_handle);
    device.streams.record(*event, device.streams.find(stream));
  });
}
CUDA_API(cudaEventRecordWithFlags)(Event* event, void* stream) { return cudaEventRecord(event, stream); }
CUDA_API(cudaEventSynchronize)(const Event* event) {
  return answer([&](Device& device) { finish(device, event); });
}
CUDA_API(cudaEventQuery)(const Event* event) { return cudaEventSynchronize(event); }
CUDA_API(cudaEventElapsedTime)(float* milliseconds, const Event* start, const Event* end) {
  return answer([&](Device& device) {
    finish(device, start);
    finish(device, end);
    require(start->time && end->time, Status::invalid_handle);
    give(milliseconds, std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
  });
}
CUDA_API(cudaEventElapsedTime_v2)(float* milliseconds, const Event* start, const Event* end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}

CUDA_API(cudaThreadExchangeStreamCaptureMode)(int* mode) {
  std::swap(*mode, capture_mode);
  return Status::success;
}
CUDA_API(cudaStreamBeginCapture)(void* stream, int mode) {
  return answer([&](Device& device) {
    device.streams.begin_capture(device.streams.find(stream), mode == relaxed_mode);
  });
}
CUDA_API(cudaStreamEndCapture)(void* stream, GraphWork** graph) {
  return answer([&](Device& device) {
    give(graph, nullptr);
    give(graph, new GraphWork(device.streams.end_capture(device.streams.find(stream))));
  });
}
CUDA_API(cudaStreamGetCaptureInfo)(void* stream, int* status, std::uint64_t* id) {
  return answer([&](Device& device) {
    const std::shared_ptr<Capture>& capture = device.streams.find(stream).capture;
    give(status, !capture ? 0 : capture->is_spoilt ? 2 : 1);
    if (capture && id != nullptr) *id = capture->id;
  });
}
CUDA_API(cudaStreamGetCaptureInfo_v2)(void* stream, int* status, std::uint64_t* id) {
  return cudaStreamGetCaptureInfo(stream, status, id);
}
CUDA_API(cudaStreamIsCapturing)(void* stream, int* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr);
}

CUDA_API(cudaGraphClone)(GraphWork** copy, const GraphWork* graph) {
  return answer([&](Device&) {
    require(graph != nullptr);
    give(copy, new GraphWork(*graph));
  });
}
CUDA_API(cudaGraphInstantiate)(GraphWork** executable, const GraphWork* graph) {
  return cudaGraphClone(executable, graph);
}
CUDA_API(cudaGraphInstantiateWithFlags)(GraphWork** executable, const GraphWork* graph) {
  return cudaGraphClone(executable, graph);
}
CUDA_API(cudaGraphExecUpdate)(GraphWork* executable, const GraphWork* graph, int* result) {
  return answer([&](Device&) {
    *executable = *graph;
    give(result, 0);
  });
}
CUDA_API(cudaGraphGetNodes)(GraphWork* graph, Work** nodes, std::size_t* count) {
  return answer([&](Device&) {
    give(count, nodes == nullptr ? graph->size() : std::min(*count, graph->size()));
    for (std::size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = &(*graph)[i];
  });
}
CUDA_API(cudaGraphUpload)() { return Status::success; }
CUDA_API(cudaGraphLaunch)(const GraphWork* executable, void* stream) {
  return answer([&](Device& device) {
    require(executable != nullptr);
    for (const Work& work : *executable) device.streams.submit(device.streams.find(stream), work);
  });
}
CUDA_API(cudaGraphDestroy)(GraphWork* graph) { return destroy(graph); }
CUDA_API(cudaGraphExecDestroy)(GraphWork* executable) { return destroy(executable); }

}  // namespace conformance::ptx
