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
    if (context.worker.runtime().detectors() == nullptr) return;
    for (const auto& [kind, message] : seen.hazards)
      context.findings.fail(names.at(static_cast<std::size_t>(kind)),
                            fmt::format("{}, in the run {}", message, conditions.description));
    if (!seen.answer.ok()) return;
    for (const char* name : names) context.findings.pass(name);
  }
};

}  // namespace

std::unique_ptr<Checker> checks::hazards() { return std::make_unique<Hazards>(); }

}  // namespace conformance
