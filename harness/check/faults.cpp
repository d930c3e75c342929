// A fault on the device ends the case. Its kind and place say which check has failed.
#include <fmt/core.h>

#include "harness/check/table.hpp"

namespace conformance {
namespace {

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
    case DeviceFault::Kind::timeout:
      return "timeout";
    case DeviceFault::Kind::not_interpreted:
      return "interpreter";
    default:
      return "crash";
  }
}

const GuardedBuffer* buffer_near(const GuardedRunner& runner, const std::byte* address) {
  const auto is_near = [&](const GuardedBuffer& buffer) { return buffer.is_near(address); };
  if (const auto given = std::ranges::find_if(runner.buffers(), is_near); given != runner.buffers().end())
    return &*given;
  const auto own = std::ranges::find_if(runner.own_buffers(), is_near);
  return own != runner.own_buffers().end() ? &*own : nullptr;
}

Aftermath record_fault(Findings& findings, const GuardedRunner& runner, const RunConditions& conditions,
                       const DeviceFault& fault) {
  const std::string message = fmt::format("{}, in the run {}", fault.what(), conditions.description);
  const bool illegal = fault.kind == DeviceFault::Kind::illegal_address;
  const bool misaligned = fault.kind == DeviceFault::Kind::misaligned;
  const auto* address = reinterpret_cast<const std::byte*>(fault.address.value_or(0));
  if (const GuardedBuffer* buffer = fault.address ? buffer_near(runner, address) : nullptr) {
    findings.record({.name = illegal ? "guard_pages" : check_for(fault.kind),
                     .status = Status::fail,
                     .message = fmt::format("{}: {}", buffer->describe(address), message),
                     .tensor = buffer->name,
                     .memory = buffer->finding_at(address)});
    return Aftermath::faulted;
  }
  // A GPU does not say where it faulted, but the one tensor that was moved does.
  const bool moved = conditions.placement != Placement::padded;
  if (!fault.address && moved && (misaligned || (illegal && conditions.placement != Placement::misaligned))) {
    Check failure{.name = illegal ? "guard_pages" : "alignment",
                  .status = Status::fail,
                  .message = message,
                  .tensor = conditions.only};
    const char* side = !illegal                                           ? "inside"
                       : conditions.placement == Placement::against_start ? "start"
                                                                          : "end";
    if (!conditions.only.empty()) failure.memory = {side, std::nullopt};
    findings.record(std::move(failure));
    return conditions.only.empty() ? Aftermath::faulted_somewhere : Aftermath::faulted;
  }
  // These runs look for a pointer that is no longer good.
  const bool is_stale =
      illegal && (conditions.check == "absent_outputs" || conditions.check == "graph_lifetime");
  if (!fault.place.empty()) {
    findings.fail(is_stale  ? conditions.check
                  : illegal ? "guard_pages"
                            : check_for(fault.kind),
                  fmt::format("{}: {}", fault.place, message));
    return Aftermath::faulted;
  }
  findings.fail(is_stale ? conditions.check : check_for(fault.kind),
                fault.address
                    ? fmt::format("{}, at address {:#x}, which is near no tensor", message, *fault.address)
                    : message);
  return Aftermath::faulted;
}

class Faults final : public Checker {
 public:
  void after_run(CaseContext& context, const GuardedRunner& runner, const RunConditions& conditions,
                 const Observations& seen) override {
    if (seen.fault) throw CaseEnded{record_fault(context.findings, runner, conditions, *seen.fault)};
  }
};

}  // namespace

std::unique_ptr<Checker> checks::faults() { return std::make_unique<Faults>(); }

}  // namespace conformance
