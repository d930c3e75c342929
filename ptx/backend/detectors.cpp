#include "ptx/backend/detectors.hpp"

#include <fmt/core.h>

#include <utility>

namespace conformance::ptx {
namespace {

DeviceFault::Kind kind_of(Finding::Kind kind) {
  using enum DeviceFault::Kind;
  switch (kind) {
    case Finding::Kind::illegal_address:
      return illegal_address;
    case Finding::Kind::misaligned:
      return misaligned;
    case Finding::Kind::shared_memory:
      return shared_memory;
    case Finding::Kind::address_space:
      return address_space;
    case Finding::Kind::barrier:
      return barrier;
    case Finding::Kind::timeout:
      return timeout;
    case Finding::Kind::unsupported:
      return not_interpreted;
    default:
      return other;
  }
}

}  // namespace

DeviceDetectors::DeviceDetectors(bool shares_host_memory) : shares_host_memory_(shares_host_memory) {
  // The call is told by the error that it gets. A failed case shows what was printed.
  device_.on_refusal = [this](const Finding& finding) {
    fmt::print(stderr, "{}\n", device_.describe(finding));
  };
  set_conditions({});
}

void DeviceDetectors::set_limits(int threads, std::chrono::duration<double> launch_time) {
  device_.settings.threads = threads;
  device_.settings.patience = launch_time;
}

void DeviceDetectors::set_conditions(const LaunchConditions& conditions) {
  is_thorough_ = device_.settings.finds_global_races = conditions.is_thorough;
  device_.settings.schedule = conditions.schedule;
  device_.settings.shared_poison = std::byte{conditions.shared_poison};
  device_.rounding = conditions.rounds_otherwise ? Rounding::other : Rounding::plain;
}

void DeviceDetectors::watch(const WatchedTensor& tensor) {
  const std::scoped_lock lock(device_.mutex);
  Area area{.name = tensor.name,
            .address = reinterpret_cast<std::uint64_t>(tensor.start),
            .bytes = tensor.bytes,
            .data = tensor.start,
            .is_scratch = tensor.is_scratch,
            .finds_races = true};
  if (device_.memory.allocation_at(area.address) == nullptr) return;
  if (tensor.is_unwritten && is_thorough_ && !shares_host_memory_) area.mark_unwritten();
  device_.memory.add_tensor(std::move(area));
}

void DeviceDetectors::forget_tensors() {
  const std::scoped_lock lock(device_.mutex);
  device_.memory.clear_tensors();
}

std::vector<Hazard> DeviceDetectors::take_hazards() {
  std::vector<Hazard> hazards;
  for (const auto& [finding, count] : device_.findings.take())
    hazards.push_back({finding.kind == Finding::Kind::race ? Hazard::Kind::race : Hazard::Kind::unwritten,
                       count == 1 ? finding.what() : fmt::format("{} ({} times)", finding.what(), count)});
  return hazards;
}

LinesReached DeviceDetectors::take_lines() {
  LinesReached news;
  for (const Program& program : device_.programs) {
    for (const auto& [key, kernel] : program.kernels()) lines_.add(*kernel, news);
  }
  return news;
}

void DeviceDetectors::throw_if_failed() const {
  if (!device_.failure) return;
  const Finding& finding = *device_.failure;
  DeviceFault fault(kind_of(finding.kind), finding.what(), finding.address);
  fault.place = finding.place;
  throw fault;
}

}  // namespace conformance::ptx
