// An implementation must not ask for a workspace that no machine has.
#include <fmt/core.h>

#include "harness/check/table.hpp"

namespace conformance {
namespace {

class Workspace final : public Checker {
 public:
  void after_run(CaseContext& context, const GuardedRunner& /*runner*/, const RunConditions& /*conditions*/,
                 const Observations& seen) override {
    if (!seen.impossible_workspace) return;
    context.end_with("workspace", fmt::format("it asks for {} bytes of workspace, more than the device has "
                                              "and out of all proportion to its tensors",
                                              *seen.impossible_workspace));
  }
};

}  // namespace

std::unique_ptr<Checker> checks::workspace() { return std::make_unique<Workspace>(); }

}  // namespace conformance
