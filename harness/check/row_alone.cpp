// The first, a middle and the last row are each run as a call of their own.
#include <fmt/core.h>
#include <set>

#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class RowAlone final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    accepted.release_runner();
    const RowSplit split = accepted.op().rows(accepted.call());
    if (split.rows < 2) return;
    for (const std::int64_t row : std::set<std::int64_t>{0, split.rows / 2, split.rows - 1}) {
      ResolvedCall resolved{&accepted.op(), split.slice(accepted.call(), row, 1), accepted.resolved.aliases};
      Tensors in_batch = split.slice(accepted.baseline, row, 1);
      accepted.worker().memory.make_resident(resolved.call.inputs);
      accepted.worker().memory.make_resident(in_batch);
      check_other_call(accepted, std::move(resolved), std::move(in_batch),
                       {"row_alone", fmt::format("of row {} alone", row)},
                       unless_promised(accepted, CONFORMANCE_PROMISE_BATCH_INVARIANT));
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::row_alone() { return std::make_unique<RowAlone>(); }

}  // namespace conformance
