#include "ptx/device/device.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cfenv>
#include <csignal>
#include <utility>

#include "device/host/host_pages.hpp"
#include "ptx/device/emulation.hpp"

namespace conformance::ptx {
namespace {

struct sigaction earlier_handler;

Status status_of(Finding::Kind kind) {
  switch (kind) {
    case Finding::Kind::illegal_address:
    case Finding::Kind::shared_memory:
    case Finding::Kind::address_space:
      return Status::illegal_address;
    case Finding::Kind::misaligned:
      return Status::misaligned_address;
    case Finding::Kind::assertion:
      return Status::assertion;
    case Finding::Kind::timeout:
      return Status::timeout;
    case Finding::Kind::unsupported:
      return Status::not_supported;
    default:
      return Status::launch_failure;
  }
}

}  // namespace

Device::Device() {
  catch_host_accesses();
  emulation::set_up(*this);
}

Device& Device::instance() {
  static auto* const device = new Device;
  return *device;
}

Architecture Device::architecture() const {
  if (told_to_python_) return *told_to_python_;
  int newest = 0;
  for (const Program& program : programs) newest = std::max(newest, program.architecture());
  const Architecture* const chosen = chosen_architecture();
  Architecture own = chosen != nullptr ? *chosen
                     : newest == 0     ? architectures.back()
                                       : architecture_for(newest);
  // CUTLASS launches nothing unless each block of a cluster has a multiprocessor.
  if (own.number == 90 && std::ranges::any_of(programs, &Program::is_built_for_one_gpu))
    own.multiprocessors = portable_cluster_blocks;
  if (serves_python) told_to_python_ = own;
  return own;
}

void Device::watch_host() {
  host_watch.emplace(memory, heap, stream_races_, findings);
  page_traps::set_up([this](const HostAccess& access) {
    const std::scoped_lock lock(mutex);
    const bool is_still_watched = host_watch->judge(access);
    on_return();
    return is_still_watched;
  });
}

void Device::free(const void* address) {
  if (const Area* area = memory.allocation_at(reinterpret_cast<std::uint64_t>(address)))
    stream_races_.forget(*area);
  heap.free(address);
}

void Device::fail(const Finding& finding) {
  if (failure) return;
  failure = finding;
  if (finding.address) failure->place = memory.describe(*finding.address);
  on_failure(*failure);
}

std::string Device::describe(const Finding& finding) const {
  if (!finding.address) return finding.what();
  const std::string place = finding.place.empty() ? memory.describe(*finding.address) : finding.place;
  return place.empty() ? fmt::format("{}, at address {:#x}, which is near no allocation", finding.what(),
                                     *finding.address)
                       : place + ": " + finding.what();
}

void Device::throw_if_failed() const {
  if (failure) throw ApiError(status_of(failure->kind));
}

void Device::forgive() {
  if (!failure || !forgives_faults) return;
  forgiven = describe(*failure);
  forgiven_status = status_of(failure->kind);
  failure.reset();
}

std::span<const Region> Device::close_to_host(std::span<const Region> regions) {
  for (const Region& region : closed_) mprotect(region.base, region.bytes, PROT_READ | PROT_WRITE);
  for (const Region& region : regions) mprotect(region.base, region.bytes, PROT_NONE);
  return std::exchange(closed_, regions);
}

// This may be inside a call of the program's, but a device shares neither its view of memory nor its
// rounding.
void Device::run(const Step& step) {
  if (failure) return;
  const std::span<const Region> closed = close_to_host({});
  std::fenv_t host_mode;
  std::fegetenv(&host_mode);
  std::fesetenv(FE_DFL_ENV);
  origin_ = step.task.origin;
  const bool is_callback = step.task.kind == Task::Kind::callback;
  if (stream_races() != nullptr && !is_callback && step.task.kind != Task::Kind::empty)
    stream_races_.begin_work(step.moment, step.task.what(), origin_);
  try {
    is_callback ? call_back(step) : step.task.work(*step.stream);
  } catch (const Finding& finding) {
    fail(finding);
  } catch (const ApiError& error) {
    fail({Finding::Kind::unsupported, words_for(error.status).second});
  } catch (const std::exception& error) {
    fail({Finding::Kind::unsupported, error.what()});
  }
  std::fesetenv(&host_mode);
  close_to_host(closed);
}

void Device::call_back(const Step& step) {
  if (host_watch) host_watch->close_pages(step.moment.after);
  page_traps::resume_program();
  is_in_callback = true;
  step.task.work(*step.stream);
  is_in_callback = false;
  page_traps::enter_runtime();
  page_traps::open();
}

// The page is opened, so that the host's code goes on to where the failure can be reported.
void Device::catch_host_accesses() {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  action.sa_sigaction = [](int signal, siginfo_t* info, void*) {
    Device& device = instance();
    const auto address = reinterpret_cast<std::uint64_t>(info->si_addr);
    const auto holds = [&](const Region& region) {
      return address - reinterpret_cast<std::uint64_t>(region.base) < region.bytes;
    };
    if (info->si_code > 0 &&
        (device.heap.is_hidden(info->si_addr) || std::ranges::any_of(device.closed_, holds)) &&
        open_host_page(info->si_addr)) {
      const HostStack::Description own = HostStack::here()->describe();
      return device.fail({Finding::Kind::address_space,
                          "host code touches device memory, in " + own.text,
                          address,
                          {own.line}});
    }
    pass_signal_on(signal, *info, earlier_handler);
  };
  sigaction(SIGSEGV, &action, &earlier_handler);
}

}  // namespace conformance::ptx
