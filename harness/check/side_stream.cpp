// Work that a call puts on another stream must be joined to its own, or the next kernel there finds it
// undone.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

/// The results are copied, and a huge case has no room for that.
constexpr std::size_t most_bytes = std::size_t{1} << 30;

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
                                      .delivery = Delivery::read_at_once});
    }
    // This is the last of the checks on streams.
    accepted.trusts_stream =
        accepted.in_case.overlaps_work() && !accepted.waits_for_stream && !accepted.findings().any_failed();
  }
};

}  // namespace

std::unique_ptr<Checker> checks::side_stream() { return std::make_unique<SideStream>(); }

}  // namespace conformance
