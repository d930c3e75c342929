// What a run's memory, or its fault, says about the implementation.
#include <fmt/core.h>

#include "device/host_pages.hpp"
#include "harness/check/rig.hpp"

namespace conformance {
namespace {

/// Memory that must be as `span` says, or else `check` fails. Without a check it is a result.
struct Probe {
  Span span;
  const Slot* slot;
  const char* check;
  const char* complaint;
};

Offsets first_differences(Runtime& runtime, const std::vector<Probe>& probes) {
  std::vector<Span> spans;
  spans.reserve(probes.size());
  for (const Probe& probe : probes) spans.push_back(probe.slot->on_host() ? Span{nullptr, 0} : probe.span);
  Offsets offsets = runtime.compare(spans);
  for (std::size_t i = 0; i < probes.size(); ++i) {
    if (probes[i].slot->on_host()) offsets[i] = compare_on_host(probes[i].span);
  }
  return offsets;
}

Check memory_failure(const std::string& name, const std::string& message, const Slot& slot,
                     const MemoryFinding& finding) {
  return {.name = name, .status = Status::fail, .message = message, .tensor = slot.name, .memory = finding};
}

const char* check_for(DeviceFault::Kind kind) {
  switch (kind) {
    case DeviceFault::Kind::misaligned:
      return "alignment";
    case DeviceFault::Kind::barrier:
      return "barrier";
    case DeviceFault::Kind::shared_memory:
      return "shared_memory";
    case DeviceFault::Kind::address_space:
      return "address_space";
    default:
      return "crash";
  }
}

}  // namespace

bool Rig::inspect(const Trial& trial, const Answer& answer, const Tensors& baseline) {
  bool differs = false;
  std::vector<Probe> probes;
  for (const Slot& item : slots_) {
    if (answer.ok() && baseline.contains(item.name)) {
      // The device cannot compare host memory, so that is left to the slower comparison.
      differs = differs || item.on_host();
      const Span span{item.data, item.bytes(), DeviceMemory::address_of(baseline.at(item.name))};
      if (!item.on_host()) probes.push_back({span, &item, nullptr, nullptr});
    }
    if (item.borrows) continue;
    for (const Span& span : item.canaries()) probes.push_back({span, &item, "canaries", "a write"});
    if (answer.refused() && item.role != Slot::Role::workspace) {
      probes.push_back({item.contents(trial.poison), &item, "refusal_writes_nothing",
                        "the call was refused after a write"});
    } else if (item.role == Slot::Role::input && !item.lends && !item.updated) {
      probes.push_back({item.contents(trial.poison), &item, "inputs_unchanged", "an input was changed"});
    }
  }

  const Offsets offsets = first_differences(session_.runtime(), probes);
  for (std::size_t i = 0; i < probes.size(); ++i) {
    const Probe& probe = probes[i];
    if (probe.check == nullptr) {
      differs = differs || offsets[i].has_value();
    } else if (const std::optional<std::size_t> offset = offsets[i]) {
      const std::byte* address = probe.span.address + *offset;
      findings_.record(memory_failure(probe.check,
                                      fmt::format("{} {}, in the run {}", probe.complaint,
                                                  probe.slot->describe(address), trial.description),
                                      *probe.slot, probe.slot->finding_at(address)));
    } else {
      findings_.pass(probe.check);
    }
  }
  return differs;
}

void Rig::record_fault(const Trial& trial, const DeviceFault& fault) {
  const std::string message = fmt::format("{}, in the run {}", fault.what(), trial.description);
  const bool illegal = fault.kind == DeviceFault::Kind::illegal_address;
  const bool misaligned = fault.kind == DeviceFault::Kind::misaligned;
  if (fault.address) {
    const auto* address = reinterpret_cast<const std::byte*>(*fault.address);
    const auto near = std::ranges::find_if(slots_, [&](const Slot& item) { return item.is_near(address); });
    if (near != slots_.end()) {
      return findings_.record(memory_failure(illegal ? "guard_pages" : check_for(fault.kind),
                                             fmt::format("{}: {}", near->describe(address), message), *near,
                                             near->finding_at(address)));
    }
  }

  // A GPU does not say where it faulted, but the one tensor that was moved does.
  const bool at_guard = trial.placement != Placement::padded && trial.placement != Placement::misaligned;
  if (!fault.address && ((illegal && at_guard) || (misaligned && trial.placement != Placement::padded))) {
    const char* name = illegal ? "guard_pages" : "alignment";
    session_.wants_locating = trial.only.empty();
    if (trial.only.empty()) return findings_.fail(name, message);
    const char* side = !illegal ? "inside" : trial.placement == Placement::against_start ? "start" : "end";
    return findings_.record(memory_failure(name, message, slot(trial.only), {side, std::nullopt}));
  }
  findings_.fail(illegal && trial.check == "absent_outputs" ? "absent_outputs" : check_for(fault.kind),
                 fault.address
                     ? fmt::format("{}, at address {:#x}, which is near no tensor", message, *fault.address)
                     : message);
}

}  // namespace conformance
