// A captured call must read its inputs, and set up its workspace, anew in every replay.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class GraphReplay final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    if (!accepted.worker().backend().has_streams()) return;
    if (!accepted.promises(CONFORMANCE_PROMISE_GRAPH_CAPTURE)) {
      return accepted.findings().not_checked("graph_replay", "the implementation does not promise it");
    }
    check_variation(accepted, {.check = "graph_replay",
                               .description = "that replays a graph on fresh inputs",
                               .delivery = Delivery::graph});
  }
};

}  // namespace

std::unique_ptr<Checker> checks::graph_replay() { return std::make_unique<GraphReplay>(); }

}  // namespace conformance
