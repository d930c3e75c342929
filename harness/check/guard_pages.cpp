// Every tensor lies against unmapped memory at its end, then at its start, so that one access too many
// faults.
#include <fmt/core.h>

#include "harness/check/table.hpp"
#include "harness/procedure/call_procedure.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

std::vector<RunConditions> guarded_runs(const CaseContext& context, const GuardedRunner& runner) {
  std::vector<RunConditions> runs;
  // Flush against its end, such a tensor is misaligned, and a kernel then leaves its vector path.
  const bool ragged = std::ranges::any_of(runner.buffers(), [](const GuardedBuffer& buffer) {
    return buffer.bytes() % GuardedBuffer::vector_bytes != 0;
  });
  for (const auto& [placement, side] : {std::pair{Placement::against_end, "at the end"},
                                        {Placement::aligned_against_end, "just past the end"},
                                        {Placement::against_start, "at the start"}}) {
    if (placement == Placement::aligned_against_end && !ragged) continue;
    for (const GuardedBuffer& buffer : runner.buffers()) {
      if (context.settings.mode != CaseMode::locating || !buffer.region) continue;
      runs.push_back({"guard_pages", fmt::format("with a guard page {} of {}", side, buffer.name), placement,
                      buffer.name});
    }
    if (context.settings.mode == CaseMode::locating && context.worker.implementation.compiles) {
      runs.push_back({"guard_pages", fmt::format("with a guard page {} of {}", side, OwnMemory::name),
                      placement, OwnMemory::name});
    }
    runs.push_back({"guard_pages", fmt::format("with a guard page {} of every tensor", side), placement});
  }
  return runs;
}

class GuardPages final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    for (const RunConditions& conditions : guarded_runs(accepted.in_case, *accepted.runner)) {
      check_variation(accepted, conditions,
                      unless_promised(accepted, CONFORMANCE_PROMISE_ALIGNMENT_INVARIANT));
    }
  }

  void after_refusal(const CallContext& context, GuardedRunner& runner) override {
    if (context.in_case.under_sanitizer()) return;
    for (RunConditions& conditions : guarded_runs(context.in_case, runner)) {
      conditions.poison = Poison::finite;
      // Overlapping tensors would themselves reach into the guard page.
      if (!context.resolved.aliases.empty()) conditions.placement = Placement::padded;
      if (!run_checked(context.in_case, runner, conditions).answer.refused()) {
        context.in_case.end_with("acceptance",
                                 "the call was refused, but not in the run " + conditions.description);
      }
      context.findings().pass("guard_pages");
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::guard_pages() { return std::make_unique<GuardPages>(); }

}  // namespace conformance
