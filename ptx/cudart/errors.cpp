#include <fmt/core.h>

#include <thread>
#include <utility>

#include "ptx/cudart/api.hpp"
#include "ptx/device/emulation.hpp"

namespace conformance::ptx {
namespace {

thread_local Status last_error = Status::success;
thread_local bool defaults_to_own_stream = false;

/// Most programs never look at most errors.
void report(Device& device, const ApiError& error) {
  const HostStack* const stack = device.caller();
  if (stack == nullptr) return error.cause ? device.on_refusal(*error.cause) : void();
  const HostStack::Description caller = stack->describe();
  const auto [name, meaning] = words_for(error.status);
  if (error.status == Status::out_of_memory)
    return emulation::note_left_out(
        fmt::format("{} in {} asks for more than the {} MiB that the interpreter has on this machine",
                    caller.callee, caller.text, Heap::total_bytes() >> 20));
  const Finding cause = error.cause.value_or(Finding(Finding::Kind::misuse, meaning));
  device.on_refusal({cause.kind,
                     fmt::format("{}: {} gives {} to {}", cause.what(), caller.callee, name, caller.text),
                     cause.address,
                     {caller.line, caller.callee}});
}

/// A program that waits for a callback on a flag of its own would never call the runtime again.
void limit_the_wait_of_callbacks(Device& device) {
  using namespace std::chrono_literals;
  static std::uint64_t waits = 0;
  static bool is_waiting = false;
  if (std::exchange(is_waiting, device.streams.has_pending()) || !is_waiting) return;
  std::thread([own = ++waits] {
    std::this_thread::sleep_for(1s);
    answer([&](Device& later) {
      if (own == waits && later.streams.has_pending()) later.streams.trust_callbacks();
    });
  }).detach();
}

Status attempt(Device& device, void (*work)(const void*, Device&), const void* data) {
  try {
    device.throw_if_failed();
    require(!device.is_in_callback, "a stream's callback may not call CUDA", Status::not_permitted);
    try {
      work(data, device);
    } catch (const ReadError& error) {
      device.fail({Finding::Kind::unsupported, error.what()});
    } catch (const ApiError&) {
      throw;
    } catch (const std::exception&) {  // Only the host's allocations throw anything else.
      throw ApiError(Status::out_of_memory);
    }
    device.throw_if_failed();
    return Status::success;
  } catch (const ApiError& error) {
    if (error.status == Status::not_ready && !error.cause) return error.status;
    if (!device.failure) report(device, error);
    device.forgive();
    return last_error = error.status;
  }
}

}  // namespace

PerThreadDefault::PerThreadDefault() { defaults_to_own_stream = true; }
PerThreadDefault::~PerThreadDefault() { defaults_to_own_stream = false; }

Stream& stream_of(Device& device, const void* handle) {
  return device.streams.find(handle == nullptr && defaults_to_own_stream ? per_thread_stream : handle);
}

Status answer(void (*work)(const void*, Device&), const void* data) {
  page_traps::enter_runtime();
  Device& device = Device::instance();
  std::unique_lock lock(device.mutex);
  page_traps::open();
  const Status status = attempt(device, work, data);
  device.on_return();
  if (device.host_watch && !device.is_in_callback) limit_the_wait_of_callbacks(device);
  if (device.host_watch && !device.failure && !device.is_in_callback)
    device.host_watch->close_pages(device.streams.host());
  lock.unlock();
  page_traps::resume_program();
  return status;
}

Status lacking(const char* what) {
  return answer([&](Device& device) {
    const HostStack* const stack = device.caller();
    throw ReadError(fmt::format("the stand-in for CUDA lacks {}{}", what,
                                stack != nullptr ? ", which is needed by " + stack->describe().text : ""));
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
CUDA_EXPORT const char* cudaGetErrorString(Status status) {
  // Python's libraries show only this text.
  const Device& device = Device::instance();
  return status == device.forgiven_status && !device.forgiven.empty() ? device.forgiven.c_str()
                                                                      : words_for(status).second;
}

}  // namespace conformance::ptx
