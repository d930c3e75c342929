// A graph must outlive later calls. A workspace that the implementation keeps, and frees when a larger call
// needs more, is still in use by every graph that was captured with it.
#include <algorithm>

#include "harness/check/table.hpp"
#include "harness/procedure/call_procedure.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

constexpr const char* check = "graph_lifetime";

/// Empty if the call has no rows, or is too large.
std::optional<Call> with_rows_repeated(const AcceptedCall& accepted) {
  const RowSplit split = accepted.op().rows(accepted.call());
  const std::int64_t elements = split.rows * split.widest_row(accepted.call());
  if (split.axes.empty() || elements == 0 || elements > 1 << 22) return std::nullopt;
  // A cache may keep twice the room that it was asked for.
  return split.repeat(accepted.call(), 3);
}

/// Throws Rejection.
Call with_inputs(const AcceptedCall& accepted, const Tensors& inputs) {
  Call call = accepted.call();
  call.inputs = inputs;
  for (auto& [name, spec] : call.outputs) spec = accepted.op().output_spec(call, name);
  return call;
}

std::optional<ResolvedCall> larger_call(const AcceptedCall& accepted) {
  const Tensors& given = accepted.in_case.settings.larger_inputs;
  ResolvedCall larger{&accepted.op(), {}, accepted.resolved.aliases};
  try {
    const std::optional<Call> call =
        given.empty() ? with_rows_repeated(accepted) : with_inputs(accepted, given);
    if (!call) return std::nullopt;
    larger.call = *call;
    accepted.op().validate(larger.call);
  } catch (const Rejection&) {
    return std::nullopt;
  }
  accepted.worker().memory.make_resident(larger.call.inputs);
  return larger;
}

class GraphLifetime final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    const Graph* graph = accepted.runner->graph();
    Findings& findings = accepted.findings();
    if (graph == nullptr || findings.any_failed()) return;
    const std::optional<ResolvedCall> larger = larger_call(accepted);
    if (!larger) return findings.not_checked(check, "no call with more rows can be made of this one");

    const std::set<std::uint64_t> used = graph->allocations();
    GuardedRunner runner(accepted.worker(), accepted.implementation, *larger);
    if (!run_checked(accepted.in_case, runner, {"crash", "with more rows"}).answer.ok())
      return findings.not_checked(check, "a call with more rows is not answered");
    if (!std::ranges::includes(graph->allocations(), used))
      return findings.fail(check, "a later call with more rows has freed memory that its graph uses");
    check_variation(accepted, {.check = check,
                               .description = "that replays its graph after a call with more rows",
                               .delivery = Delivery::last_graph});
  }
};

}  // namespace

std::unique_ptr<Checker> checks::graph_lifetime() { return std::make_unique<GraphLifetime>(); }

}  // namespace conformance
