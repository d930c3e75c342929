// Streams, events and captures.
#include <algorithm>
#include <utility>

#include "ptx/cudart/tasks.hpp"
#include "ptx/device/device_malloc.hpp"

namespace conformance::ptx {
namespace {

thread_local CaptureMode capture_mode = CaptureMode::global;

/// Work is never ready when it is first asked about, so that a program cannot count on it. It is the second
/// time, since nothing else would move it on.
void answer_query(Device& device, const VectorClock& awaited, VectorClock& asked) {
  if (device.streams.host().has(awaited) || asked.has(awaited)) return;
  asked = awaited;
  throw ApiError(Status::not_ready);
}

}  // namespace

Handles<Event>& events() {
  static auto* const all =
      new Handles<Event>("the event was never made, or has been destroyed", Status::invalid_handle);
  return *all;
}

void forbid_unsafe_call(Device& device) { device.streams.forbid_during_capture(capture_mode); }

Task callback_task(Device& device, std::function<void()> function) {
  return {Task::Kind::callback, [function = std::move(function)](const Stream&) { function(); },
          device.caller()};
}

CUDA_API(cudaDeviceSynchronize)() {
  return answer([](Device& device) {
    device.streams.forbid_during_capture(std::nullopt);
    device.streams.finish_all();
    device.late_stores.settle();
  });
}
CUDA_API(cudaThreadSynchronize)() { return cudaDeviceSynchronize(); }
CUDA_API(cudaDeviceReset)() {
  return answer([](Device& device) {
    device.streams.finish_all();
    device.streams.destroy_all();
    events().clear();
    for (const void* const address : device.heap.of_the_program()) device.free(address);
    DeviceMalloc::instance().reset();
    for (Program& program : device.programs) program.reset_variables();
  });
}

CUDA_API(cudaStreamCreateWithPriority)(void** stream, unsigned flags, int priority) {
  return answer([&](Device& device) {
    require(flags <= 1, "a stream has no such flags");
    Stream& made = device.streams.create(flags == 0);
    made.priority = std::clamp(priority, highest_priority, 0);
    give(stream, &made);
  });
}
CUDA_API(cudaStreamCreateWithFlags)(void** stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
CUDA_API(cudaStreamCreate)(void** stream) { return cudaStreamCreateWithPriority(stream, 0, 0); }
CUDA_API(cudaStreamDestroy)(void* stream) {
  return answer([&](Device& device) { device.streams.destroy(stream); });
}
CUDA_STREAM_API(cudaStreamGetFlags)(void* stream, unsigned* flags) {
  return answer([&](Device& device) {
    const Stream& own = stream_of(device, stream);
    give(flags, stream != &own || own.is_blocking ? 0 : 1);
  });
}
CUDA_STREAM_API(cudaStreamGetPriority)(void* stream, int* priority) {
  return answer([&](Device& device) { give(priority, stream_of(device, stream).priority); });
}
CUDA_STREAM_API(cudaStreamGetId)(void* stream, std::uint64_t* id) {
  return answer([&](Device& device) { give(id, stream_of(device, stream).id); });
}
CUDA_STREAM_API(cudaStreamGetDevice)(void*, int* number) {
  return answer([&](Device&) { give(number, 0); });
}
CUDA_STREAM_API(cudaStreamSetAttribute)() { return Status::success; }
CUDA_STREAM_API(cudaStreamSynchronize)(void* stream) {
  return answer([&](Device& device) {
    device.streams.finish(stream_of(device, stream));
    device.late_stores.settle();
  });
}
CUDA_STREAM_API(cudaStreamQuery)(void* stream) {
  return answer([&](Device& device) {
    Stream& own = stream_of(device, stream);
    if (!own.capture) answer_query(device, own.clock, own.asked);
    device.streams.finish(own);
    device.late_stores.settle();
  });
}
CUDA_STREAM_API(cudaStreamWaitEvent)(void* stream, const void* event, unsigned flags) {
  if (flags != 0) return lacking("graphs that wait for outside events");
  return answer(
      [&](Device& device) { device.streams.make_wait(stream_of(device, stream), events().at(event)); });
}
CUDA_STREAM_API(cudaLaunchHostFunc)(void* stream, void (*function)(void*), void* data) {
  return answer([&](Device& device) {
    device.streams.submit(stream_of(device, stream), callback_task(device, [=] { function(data); }));
  });
}
CUDA_STREAM_API(cudaStreamAddCallback)(void* stream, void (*function)(void*, Status, void*), void* data) {
  return answer([&](Device& device) {
    device.streams.submit(stream_of(device, stream),
                          callback_task(device, [=] { function(stream, Status::success, data); }));
  });
}

CUDA_API(cudaEventCreateWithFlags)(void** event, unsigned flags) {
  constexpr unsigned without_timing = 2;
  return answer([&](Device&) { give(event, events().add({.has_timing = (flags & without_timing) == 0})); });
}
CUDA_API(cudaEventCreate)(void** event) { return cudaEventCreateWithFlags(event, 0); }
CUDA_API(cudaEventDestroy)(const void* event) {
  return answer([&](Device&) { events().remove(event); });
}
CUDA_STREAM_API(cudaEventRecord)(const void* event, void* stream) {
  return answer(
      [&](Device& device) { device.streams.record(events().at(event), stream_of(device, stream)); });
}
CUDA_STREAM_API(cudaEventRecordWithFlags)(const void* event, void* stream, unsigned flags) {
  return flags != 0 ? lacking("graphs that record outside events") : cudaEventRecord(event, stream);
}
CUDA_API(cudaEventSynchronize)(const void* event) {
  return answer([&](Device& device) { device.streams.finish(events().at(event)); });
}
CUDA_API(cudaEventQuery)(const void* event) {
  return answer([&](Device& device) {
    Event& own = events().at(event);
    if (!own.capture) answer_query(device, own.clock, own.asked);
    device.streams.finish(own);
  });
}
CUDA_API(cudaEventElapsedTime)(float* milliseconds, const void* start, const void* end) {
  return answer([&](Device& device) {
    for (const Event* event : {&events().at(start), &events().at(end)}) {
      require(event->has_timing, "the event was made with cudaEventDisableTiming", Status::invalid_handle);
      require(event->time && !event->capture, "the event has not been recorded", Status::invalid_handle);
      require(device.streams.host().has(event->clock), "nothing has waited for the event", Status::not_ready);
    }
    give(milliseconds,
         std::chrono::duration<float, std::milli>(*events().at(end).time - *events().at(start).time).count());
  });
}
CUDA_API(cudaEventElapsedTime_v2)(float* milliseconds, const void* start, const void* end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}

CUDA_API(cudaThreadExchangeStreamCaptureMode)(CaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return Status::success;
}
CUDA_STREAM_API(cudaStreamBeginCapture)(void* stream, CaptureMode mode) {
  return answer([&](Device& device) { device.streams.begin_capture(stream_of(device, stream), mode); });
}
CUDA_STREAM_API(cudaStreamEndCapture)(void* stream, void** graph) {
  return answer([&](Device& device) {
    give(graph, nullptr);
    give(graph, graphs().add(device.streams.end_capture(stream_of(device, stream))));
  });
}
CUDA_STREAM_API(cudaStreamGetCaptureInfo)(void* stream, int* status, std::uint64_t* id) {
  return answer([&](Device& device) {
    const std::shared_ptr<Capture>& capture = stream_of(device, stream).capture;
    give(status, !capture ? 0 : capture->is_spoilt ? 2 : 1);
    if (capture && id != nullptr) *id = capture->id;
  });
}
CUDA_STREAM_API(cudaStreamGetCaptureInfo_v2)(void* stream, int* status, std::uint64_t* id) {
  return cudaStreamGetCaptureInfo(stream, status, id);
}
CUDA_STREAM_API(cudaStreamIsCapturing)(void* stream, int* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr);
}

}  // namespace conformance::ptx
