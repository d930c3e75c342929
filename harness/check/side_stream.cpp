// Work that a call puts on another stream must be joined to its own, or the next kernel there finds it
// undone.
#include <algorithm>
#include <cstdlib>

#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

/// The results are copied, and a huge case has no room for that.
constexpr std::size_t most_bytes = std::size_t{1} << 30;

/// On a GPU a short kernel on another stream may well end before its results are read. Earlier calls hold it
/// up there, while the call's own stream, which has none of their work, runs ahead.
int backlog_for(const AcceptedCall& accepted, std::size_t result_bytes) {
  const bool changes_state = accepted.findings().failed("inputs_unchanged") ||
                             std::ranges::any_of(accepted.runner->buffers(), [](const GuardedBuffer& buffer) {
                               return buffer.updated || buffer.borrows;
                             });
  const bool is_short = result_bytes <= std::size_t{1} << 20;
  return accepted.worker().backend().is_gpu() && is_short && !changes_state && !accepted.waits_for_stream ? 6
                                                                                                          : 0;
}

/// Only a small call's waits are worth the memory. The variable is for tests and benchmarks.
bool suits_a_batch(const AcceptedCall& accepted) {
  static const char* const chosen = std::getenv("CONFORMANCE_BATCH_RUNS");
  const bool is_wanted = chosen != nullptr ? *chosen == '1' : accepted.worker().backend().is_gpu();
  return is_wanted && accepted.in_case.settings.mode == CaseMode::in_full &&
         !accepted.worker().implementation.compiles && accepted.worker().runtime().detectors() == nullptr &&
         std::ranges::all_of(accepted.runner->buffers(), [](const GuardedBuffer& buffer) {
           return buffer.bytes() <= std::size_t{1} << 20 && !buffer.on_host();
         });
}

class SideStream final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    if (!accepted.worker().backend().has_streams()) return;
    std::size_t bytes = 0;
    for (const auto& [name, result] : accepted.baseline) bytes += result.bytes();
    if (bytes > most_bytes) {
      accepted.findings().not_checked("side_stream", "its results have more than 1 GiB");
    } else {
      check_late_variation(accepted, {.check = "side_stream",
                                      .description = "whose results are read at once on its stream",
                                      .delivery = Delivery::read_at_once,
                                      .calls_ahead = backlog_for(accepted, bytes)});
    }
    // This is the last of the checks on streams.
    const bool keeps_to_stream = !accepted.waits_for_stream && !accepted.findings().any_failed();
    accepted.trusts_stream = keeps_to_stream && accepted.in_case.overlaps_work();
    accepted.batches_runs = keeps_to_stream && suits_a_batch(accepted);
  }
};

}  // namespace

std::unique_ptr<Checker> checks::side_stream() { return std::make_unique<SideStream>(); }

}  // namespace conformance
