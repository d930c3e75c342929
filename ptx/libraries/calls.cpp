#include "ptx/libraries/calls.hpp"

#include <fmt/core.h>

namespace conformance::ptx::libraries {
namespace {

void report(Device& device, const Finding& cause, const LibraryStatus& status) {
  const HostStack* const stack = device.caller();
  if (stack == nullptr) return device.on_refusal(cause);
  const HostStack::Description caller = stack->describe();
  device.on_refusal(
      {cause.kind,
       fmt::format("{}: {} gives {} to {}", cause.what(), caller.callee, status.name, caller.text),
       cause.address,
       {caller.line, caller.callee}});
}

}  // namespace

int answer_as(const Library& library, const std::function<void(Device&)>& work) {
  const ScriptPlace place;
  int value = 0;
  const Status of_runtime = answer([&](Device& device) {
    try {
      work(device);
    } catch (const Refusal& refusal) {
      value = refusal.status.value;
      report(device, {Finding::Kind::misuse, refusal.what()}, refusal.status);
    } catch (const ApiError& error) {
      const LibraryStatus& status = error.status == Status::invalid_handle  ? library.invalid_handle
                                    : error.status == Status::invalid_value ? library.invalid_value
                                                                            : library.failure;
      value = status.value;
      report(device, error.cause.value_or(Finding(Finding::Kind::misuse, words_for(error.status).second)),
             status);
    }
  });
  return of_runtime == Status::success ? value : library.failure.value;
}

void lack(const std::string& what) {
  const HostStack::Description caller = HostStack::here()->describe();
  throw ReadError(
      fmt::format("the stand-in for {} lacks {}, in the call by {}", caller.callee, what, caller.text));
}

void reach_on_host(Device& device, const void* value, std::size_t bytes, bool writes) {
  require(value != nullptr, "a scalar's pointer is null");
  if (device.heap.is_hidden(value))
    throw ApiError(Status::invalid_value, Finding(Finding::Kind::address_space,
                                                  "device memory is given where the host's is expected"));
  if (device.host_watch)
    device.host_watch->judge({reinterpret_cast<std::uintptr_t>(value), bytes, writes, HostAccess::call});
}

void give_part_of_version(int* value, int part, const std::array<int, 3>& version) {
  require(part >= 0 && part < std::ssize(version), "there is no such property");
  give(value, version[static_cast<std::size_t>(part)]);
}

}  // namespace conformance::ptx::libraries
