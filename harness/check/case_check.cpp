#include "harness/check/case_check.hpp"

#include <fmt/core.h>

#include "harness/check/call_check.hpp"
#include "harness/check/comparison.hpp"
#include "harness/check/observer.hpp"
#include "harness/check/whole_program.hpp"

namespace conformance {
namespace {

class CaseCheck {
 public:
  CaseCheck(Session& session, const Case& item) : session_(session), case_(item) {}

  CaseResult run() {
    CaseResult result = blank_result(case_);
    if (const Node* node = first_lacking(case_.nodes)) {
      result.message = session_.implementation.why_lacking(node->op);
      return result;
    }
    result.status = Status::pass;
    try {
      run_programs();
      if (!findings_.any_failed()) result.weak = weakness();
    } catch (const CaseEnded&) {
      result.status = Status::fail;
    } catch (const InvalidCase& error) {
      findings_.fail("case", fmt::format("the case is at fault, not the implementation: {}", error.what()));
    } catch (const OutOfMemory& error) {
      result.status = Status::skip;
      result.message = fmt::format("the case does not fit in memory: {}", error.what());
    } catch (const std::bad_alloc&) {
      result.status = Status::skip;
      result.message = "the case does not fit in memory: the host's is exhausted";
    } catch (const DeviceFault& fault) {
      session_.faulted = session_.faulted_between_runs = true;
      findings_.fail("crash", fmt::format("{}, after {}", fault.what(), session_.heartbeat.activity));
    }
    if (case_.comparison && !not_compared_.empty()) {
      findings_.enter("");
      findings_.record(not_compared(*case_.comparison, not_compared_));
    }
    if (findings_.any_failed()) result.status = Status::fail;
    if (judged_ && tightest_ && result.status != Status::skip) result.precision = name_of(*tightest_);
    result.checks = findings_.checks();
    return result;
  }

 private:
  const Node* first_lacking(const Program& nodes) const {
    const auto found = std::ranges::find_if(
        nodes, [&](const Node& node) { return session_.implementation.find(node.op) == nullptr; });
    return found == nodes.end() ? nullptr : &*found;
  }

  void run_programs() {
    Tensors inputs = case_.generate_inputs(session_.options.seed);
    skip_if_too_wide(inputs);
    session_.memory.make_resident(inputs);
    const std::optional<ProgramRun> first = run_program(case_.nodes, inputs, case_.expect, true);
    if (!first || first->refused) return;
    if (case_.comparison) compare(*case_.comparison, inputs, *first);
    findings_.enter("");
    if (case_.observer && !findings_.any_failed()) {
      check_observer(session_, findings_, case_, *case_.observer);
    }
  }

  /// Before any memory is spent on results that could not be judged.
  void skip_if_too_wide(const Tensors& inputs) const {
    if (case_.nodes.size() == 1 && case_.expect != Expect::accept) return;
    Tensors scope;
    case_.begin_step(0, inputs, session_.options.seed, scope);
    const BoundCall first = bind_node(case_.nodes.front(), scope);
    if (first.rejection) return;
    const std::int64_t widest = first.op->rows(first.call).widest_row(first.call);
    if (widest > max_row_elements && !first.op->may_be_refused(first.call)) throw RowTooWide(widest);
  }

  /// Empty if it went wrong.
  std::optional<ProgramRun> run_program(const Program& nodes, const Tensors& inputs, Expect of_last,
                                        bool is_main) {
    ProgramRun run;
    for (std::int64_t step = 0; step < case_.steps; ++step) {
      case_.begin_step(step, inputs, session_.options.seed, run.scope);
      session_.memory.make_resident(run.scope);
      for (std::size_t i = 0; i < nodes.size(); ++i) {
        findings_.enter((is_main ? "" : "compare/") + nodes[i].label,
                        case_.steps > 1 ? std::optional(step) : std::nullopt);
        const Expect expect = i + 1 == nodes.size() ? of_last : Expect::accept;
        BoundCall bound = bind_node(nodes[i], run.scope);
        session_.memory.make_resident(bound.call.inputs);
        check_expectation(bound, expect == Expect::reject);
        if (!bound.rejection) check_addresses(bound);
        if (is_main && step + 1 == case_.steps) check_expected(i, bound);
        const std::optional<CheckedCall> checked =
            check_call({session_, findings_, *session_.implementation.find(nodes[i].op), bound}, expect);
        if (checked) note(checked->judgement);
        // Later nodes would only be shown wrong inputs.
        if (findings_.any_failed()) return std::nullopt;
        run.refused = !checked;
        if (run.refused) return run;
        publish(bound, checked->results, run.scope);
        if (case_.comparison) run.note_writer(bound);
      }
      if (step == 0 && nodes.size() > 1) {
        Tensors initial;
        case_.begin_step(0, inputs, session_.options.seed, initial);
        findings_.enter(is_main ? "" : "compare/");
        check_whole_program(session_, findings_, nodes, initial, "whole_program");
      }
    }
    return run;
  }

  void compare(const Comparison& comparison, const Tensors& inputs, const ProgramRun& first) {
    if (const Node* node = first_lacking(comparison.nodes)) {
      not_compared_ = session_.implementation.why_lacking(node->op);
      return;
    }
    const bool rejected = comparison.outcome == Comparison::Outcome::rejected;
    const std::optional<ProgramRun> second =
        run_program(comparison.nodes, inputs, rejected ? Expect::reject : Expect::accept, false);
    if (!second || (second->refused && !rejected)) return;
    findings_.enter("");
    findings_.record(compare_programs(session_, comparison, first, *second));
    not_compared_.clear();
  }

  void check_expected(std::size_t node, const BoundCall& bound) {
    for (const ExpectedValues& expected : case_.expected) {
      if (expected.node != node) continue;
      const Tensor stated = expected.tensor.generate(case_.key(session_.options.seed))
                                .view(bound.result_spec(expected.result).shape);
      const Judgement judgement =
          judge(*bound.op, bound.call, {{expected.result, stated}}, expected.grade, session_.options.threads);
      for (const auto& [name, stats] : judgement.outputs) {
        Check check = values_check("expected", name, stats, expected.grade);
        check.message = "the case's expected values against the reference: " + check.message;
        findings_.record(std::move(check));
      }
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
  std::string not_compared_ = "a program stopped early";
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
