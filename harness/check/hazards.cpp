// Races and uses of unwritten memory, where a backend sees each access. They fail even if no value shows
// them.
#include <fmt/core.h>

#include "harness/check/table.hpp"

namespace conformance {
namespace {

/// By Hazard::Kind.
constexpr std::array<const char*, 2> names{"race", "unwritten"};

class Hazards final : public Checker {
 public:
  void after_run(CaseContext& context, const GuardedRunner& /*runner*/, const RunConditions& conditions,
                 const Observations& seen) override {
    Detectors* const detectors = context.worker.runtime().detectors();
    if (detectors == nullptr) return;
    const bool has_launched = detectors->take_launches();
    for (const auto& [kind, message] : seen.hazards)
      context.findings.fail(names.at(static_cast<std::size_t>(kind)),
                            fmt::format("{}, in the run {}", message, conditions.description));
    if (!seen.answer.ok()) return;
    for (const char* name : names) {
      if (has_launched) {
        context.findings.pass(name);
      } else if (!context.worker.backend().has_streams()) {
        context.findings.not_checked(
            name, "the call launches no Triton kernel, so all of it ran as code for the CPU");
      }
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::hazards() { return std::make_unique<Hazards>(); }

}  // namespace conformance
