// The numbers that a case states must lie within the reference's bounds.
#include "harness/check/table.hpp"
#include "harness/values/value_findings.hpp"

namespace conformance {
namespace {

class Expected final : public Checker {
 public:
  void before_call(const CallContext& context, RunConditions& /*first_run*/) override {
    const Case& item = context.in_case.item;
    for (const ExpectedValues& expected : item.expected) {
      if (expected.node != context.final_node) continue;
      const Tensor stated = expected.tensor.generate(item.key(context.in_case.settings.seed))
                                .view(context.resolved.result_spec(expected.result).shape);
      Judgement judgement;
      context.worker().without_turn([&] {
        judgement = judge(context.op(), context.call(), {{expected.result, stated}}, expected.grade,
                          context.worker().threads);
      });
      for (const auto& [name, judged] : judgement.outputs) {
        // Stated numbers may have few digits, so only bounds are held against them.
        Check check = checks_of(name, judged, expected.grade).front();
        check.name = "expected";
        check.message = "the case's expected values against the reference: " + check.message;
        context.findings().record(std::move(check));
      }
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::expected() { return std::make_unique<Expected>(); }

}  // namespace conformance
