// A call must not write around its tensors, to its inputs, or anywhere if it is refused.
#include <fmt/core.h>

#include "harness/check/table.hpp"

namespace conformance {
namespace {

struct Wording {
  const char* check;
  const char* complaint;
};

/// By WatchedMemory::Kind.
constexpr std::array<Wording, 3> wordings{{{"canaries", "a write"},
                                           {"inputs_unchanged", "an input was changed"},
                                           {"refusal_writes_nothing", "the call was refused after a write"}}};

class StrayWrites final : public Checker {
 public:
  void after_run(CaseContext& context, const GuardedRunner& /*runner*/, const RunConditions& conditions,
                 const Observations& seen) override {
    if (seen.unguarded_allocations) {
      context.findings.not_checked(
          "own_memory", fmt::format("only {} of the tensors that it allocates are guarded, and {} GiB",
                                    OwnMemory::most_buffers, OwnMemory::most_bytes >> 30));
    }
    std::array<bool, wordings.size()> has_passed{};
    for (const auto& [kind, buffer, first_change] : seen.watched) {
      // An adapter may learn only part-way that its kernel cannot take the call.
      if (kind == WatchedMemory::Kind::of_refused_call && context.is_outside_domain(seen.answer)) continue;
      const auto& [check, complaint] = wordings.at(static_cast<std::size_t>(kind));
      if (first_change == nullptr) {
        if (!std::exchange(has_passed.at(static_cast<std::size_t>(kind)), true)) context.findings.pass(check);
        continue;
      }
      context.findings.record({.name = check,
                               .status = Status::fail,
                               .message = fmt::format("{} {}, in the run {}", complaint,
                                                      buffer->describe(first_change), conditions.description),
                               .tensor = buffer->name,
                               .memory = buffer->finding_at(first_change)});
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::stray_writes() { return std::make_unique<StrayWrites>(); }

}  // namespace conformance
