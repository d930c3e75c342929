#include "harness/check/case_check.hpp"

#include <fmt/core.h>

#include "harness/check/call_check.hpp"

namespace conformance {
namespace {

class CaseCheck {
 public:
  CaseCheck(Session& session, const Case& item) : session_(session), case_(item) {}

  CaseResult run() {
    CaseResult result = blank_result(case_);
    for (const Node& node : case_.nodes) {
      if (session_.implementation.find(node.op) != nullptr) continue;
      result.message = "the implementation lacks " + node.op;
      return result;
    }
    result.status = Status::pass;
    try {
      run_program();
      if (!findings_.any_failed()) result.weak = weakness();
    } catch (const CaseEnded&) {
      result.status = Status::fail;
    } catch (const OutOfMemory& error) {
      result.status = Status::skip;
      result.message = fmt::format("the case does not fit in memory: {}", error.what());
    } catch (const DeviceFault& fault) {
      session_.faulted = true;
      findings_.fail("crash", fmt::format("{}, after {}", fault.what(), session_.heartbeat.activity));
    }
    if (findings_.any_failed()) result.status = Status::fail;
    if (judged_ && tightest_ && result.status != Status::skip) result.precision = name_of(*tightest_);
    result.checks = findings_.checks();
    return result;
  }

 private:
  void run_program() {
    Tensors scope = case_.generate_inputs(session_.options.seed);
    for (auto& [name, tensor] : scope) tensor = session_.memory.resident(tensor);
    for (const Node& node : case_.nodes) {
      findings_.enter(node.label);
      const BoundCall bound = bind_node(node, scope);
      check_expected(node, bound);
      const Expect expect = &node == &case_.nodes.back() ? case_.expect : Expect::accept;
      const std::optional<CheckedCall> checked =
          check_call({session_, findings_, *session_.implementation.find(node.op), bound}, expect);
      if (!checked) return;
      note(checked->judgement);
      // Later nodes would only be shown wrong inputs.
      if (findings_.any_failed()) return;
      publish(node, checked->results, scope);
    }
  }

  bool is_last_to_write(const Node& node, const std::string& tensor) const {
    return std::none_of(&node + 1, case_.nodes.data() + case_.nodes.size(), [&](const Node& later) {
      return std::ranges::count(later.outputs, tensor, &NodeOutput::tensor) > 0;
    });
  }

  void check_expected(const Node& node, const BoundCall& bound) {
    for (const ExpectedValues& expected : case_.expected) {
      const auto output = std::ranges::find(node.outputs, expected.tensor.name, &NodeOutput::tensor);
      if (output == node.outputs.end() || !is_last_to_write(node, output->tensor)) continue;
      const Tensors stated{{output->parameter, expected.tensor.generate(case_.key(session_.options.seed))}};
      const Judgement judgement =
          judge(*bound.op, bound.call, stated, expected.grade, session_.options.threads);
      Check check = values_check("expected", output->parameter, judgement.outputs.at(output->parameter),
                                 expected.grade);
      check.message = "the case's expected values against the reference: " + check.message;
      findings_.record(std::move(check));
    }
  }

  void note(const Judgement& judgement) {
    judged_ = true;
    tightest_ = tightest_ && judgement.tightest ? std::max(tightest_, judgement.tightest) : std::nullopt;
    zeros_pass_ = zeros_pass_ && judgement.zeros_pass;
    for (const auto& [name, stats] : judgement.outputs) total_.add(stats);
  }

  std::string weakness() const {
    if (case_.weak_on_purpose || total_.elements == 0) return {};
    if (2 * total_.unconstrained > total_.elements) return "most elements are unconstrained";
    return zeros_pass_ ? "all-zero outputs would pass" : "";
  }

  Session& session_;
  const Case& case_;
  Findings findings_;
  bool judged_ = false;
  std::optional<Grade> tightest_ = Grade::strict;
  bool zeros_pass_ = true;
  ErrorStats total_;
};

}  // namespace

CaseResult blank_result(const Case& item) {
  CaseResult result;
  result.id = item.id;
  result.op = item.op;
  result.dtype = name_of(item.dtype);
  result.description = item.description;
  result.tags = item.tags;
  return result;
}

CaseResult check_case(Session& session, const Case& item) { return CaseCheck(session, item).run(); }

}  // namespace conformance
