// Each output is run in the buffer of each input that it may take.
#include <fmt/core.h>

#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

bool can_share(const CallContext& context, const OutputParameter& output, const std::string& input) {
  const Call& call = context.call();
  return context.resolved.aliases.empty() && context.resolved.strides.empty() &&
         !output.keeps_input_when_shared && context.op().allows_in_place(call) && call.wants(output.name) &&
         call.has(input) && call.input(input).memory == Memory::device &&
         call.input(input).spec() == call.outputs.at(output.name);
}

void check_shared(AcceptedCall& accepted, const OutputParameter& output, const std::string& input) {
  Findings& findings = accepted.findings();
  if (!output.in_place_required && !accepted.promises(CONFORMANCE_PROMISE_IN_PLACE)) {
    return findings.not_checked("in_place", "the implementation does not promise it");
  }
  if (findings.failed("schedule") || findings.failed("outputs_written")) {
    return findings.not_checked("in_place", "its result would only repeat an earlier failure");
  }
  RunConditions conditions{.check = "in_place",
                           .description = fmt::format("with {} in the buffer of {}", output.name, input),
                           .aliases = {{output.name, {input}}}};
  // Both directions, since either one hides half of the ways to overwrite an input too early.
  for (; conditions.schedule < std::min(accepted.worker().runtime().schedule_count(), 2);
       ++conditions.schedule) {
    check_variation(accepted, conditions);
  }
}

class InPlace final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    for (const OutputParameter& output : accepted.op().signature().outputs) {
      for (const std::string& input : output.in_place_over) {
        if (can_share(accepted, output, input)) check_shared(accepted, output, input);
      }
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::in_place() { return std::make_unique<InPlace>(); }

}  // namespace conformance
