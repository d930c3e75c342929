// A captured call must read its inputs, and set up its workspace, anew in every replay.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class GraphReplay final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    if (!accepted.worker().backend().has_streams()) return;
    const RunConditions conditions{.check = "graph_replay",
                                   .description = "that replays a graph on fresh inputs",
                                   .delivery = Delivery::graph};
    if (accepted.promises(CONFORMANCE_PROMISE_GRAPH_CAPTURE)) return check_variation(accepted, conditions);
    Findings& findings = accepted.findings();
    if (!accepted.in_case.settings.tries_graphs)
      return findings.not_checked(conditions.check, "the implementation does not promise it");
    if (findings.any_failed())
      return findings.not_checked(conditions.check, "its result would only repeat an earlier failure");
    if (accepted.waits_for_stream)
      return findings.not_checked(conditions.check,
                                  "the call waits for its stream, so it cannot be captured");
    const Variation run = try_variation(accepted, conditions);
    if (run.seen.answer.ok()) return findings.record(run.finding);
    findings.not_checked(conditions.check, "the call cannot be captured: " + run.seen.answer.message);
  }
};

}  // namespace

std::unique_ptr<Checker> checks::graph_replay() { return std::make_unique<GraphReplay>(); }

}  // namespace conformance
