// A call may fault on any of its own threads, or inside an interpreter, so it cannot be unwound. A touched
// guard page is opened instead, and the fault is reported when the call has returned.
#include "device/host/host_runtime.hpp"

#include <algorithm>
#include <atomic>
#include <csignal>

#include "device/runtime/backends.hpp"

namespace conformance {
namespace {

// A call may add regions while its other threads run, so the list has room enough never to move.
std::vector<Region> regions;
std::atomic<std::uintptr_t> first_fault = 0;
struct sigaction earlier_handler;

void on_illegal_access(int signal, siginfo_t* info, void* /*context*/) {
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  const auto guards = [&](const Region& region) {
    return address >= region.base - Region::guard_bytes &&
           address < region.base + region.bytes + Region::guard_bytes;
  };
  if (info->si_code > 0 && std::ranges::any_of(regions, guards) && open_host_page(address)) {
    std::uintptr_t none = 0;
    first_fault.compare_exchange_strong(none, reinterpret_cast<std::uintptr_t>(address));
    return;
  }
  pass_signal_on(signal, *info, earlier_handler);
}

}  // namespace

HostRuntime::HostRuntime() {
  regions.reserve(1 << 16);
  struct sigaction action{};
  action.sa_sigaction = on_illegal_access;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &earlier_handler);
}

Region HostRuntime::map(std::size_t bytes, Memory memory) {
  return regions.emplace_back(map_host_pages(bytes, memory));
}

void HostRuntime::unmap(const Region& region) noexcept {
  std::erase_if(regions, [&](const Region& other) { return other.base == region.base; });
  unmap_host_pages(region);
}

void HostRuntime::synchronize() {
  if (first_fault != 0) throw DeviceFault(DeviceFault::Kind::illegal_address, "illegal access", first_fault);
}

std::unique_ptr<Runtime> start_host_runtime(bool /*exact_allocations*/) {
  return std::make_unique<HostRuntime>();
}

}  // namespace conformance
