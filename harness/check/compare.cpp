// A case's second program against its first.
#include <fmt/core.h>

#include "harness/check/table.hpp"
#include "harness/execute/bit_comparison.hpp"
#include "harness/procedure/case_procedure.hpp"
#include "harness/values/tally.hpp"

namespace conformance {
namespace {

using Outcome = Comparison::Outcome;

std::string name_of(Outcome outcome) {
  return std::string(Comparison::outcome_names[static_cast<std::size_t>(outcome)]);
}

std::optional<Fusion> row_of(const Comparison& comparison, const std::string& observed) {
  if (comparison.condition.empty() && comparison.outcome == Outcome::identical) return std::nullopt;
  return Fusion{comparison.condition, name_of(comparison.outcome), observed};
}

/// What the references allow a program's tensors to be, given the inputs that their last nodes had.
class Allowances {
 public:
  Allowances(const ProgramRun& run, const CaseContext& context) : run_(run), context_(context) {}

  /// Null for a tensor that is judged exactly or in fields.
  const Expectation* of(const std::string& tensor) {
    constexpr std::int64_t most_elements = 1 << 26;
    const auto& [resolved, result] = run_.writers.at(tensor);
    if (run_.scope.at(tensor).size() > most_elements) {
      throw OutOfMemory(tensor + " is above the 2^26 elements whose bounds can be compared");
    }
    const DType type = resolved->op->storage_type(resolved->call);
    const auto [entry, is_new] = evaluations_.try_emplace(
        resolved.get(), Arithmetic(context_.grade_of(resolved->op->signature().id), type));
    if (is_new) resolved->op->evaluate(resolved->call, entry->second);
    const std::vector<Expectation>& all = entry->second.expectations();
    const auto found = std::ranges::find(all, result, &Expectation::output);
    return found == all.end() ? nullptr : &*found;
  }

 private:
  const ProgramRun& run_;
  const CaseContext& context_;
  std::map<const ResolvedCall*, Evaluation> evaluations_;
};

/// Counts the elements for which no one value would pass in both programs.
Identity separate(CaseContext& context, const Comparison& comparison, const ProgramRun& first,
                  const ProgramRun& second) {
  Allowances before(first, context);
  Allowances after(second, context);
  Identity total;
  for (const std::string& name : comparison.tensors) {
    const Tensor& own = first.scope.at(name);
    Identity part = compare_bits(context.worker, {{name, own}}, second.scope);
    // Bits that passed on both sides need no bounds.
    const Expectation* a = part.differing > 0 ? before.of(name) : nullptr;
    const Expectation* b = part.differing > 0 ? after.of(name) : nullptr;
    if (a != nullptr && b != nullptr) {
      part.differing = 0;
      part.difference.reset();
      for (std::int64_t i = 0; i < own.size(); ++i) {
        if (can_agree(*a, *b, own.dtype, i) || ++part.differing > 1) continue;
        part.difference = difference_at(name, own, second.scope.at(name), i);
      }
    }
    total.elements += part.elements;
    total.differing += part.differing;
    if (!total.difference) total.difference = part.difference;
  }
  return total;
}

bool promises_same_bits(const CaseContext& context, const Comparison& comparison) {
  return std::ranges::all_of(comparison.nodes, [&](const Node& node) {
    return (context.worker.implementation.find(node.op)->promises & CONFORMANCE_PROMISE_MATCHES_UNFUSED) != 0;
  });
}

Check compare_programs(CaseContext& context, const Comparison& comparison, const ProgramRun& first,
                       const ProgramRun& second) {
  const auto finding = [&](bool passed, const std::string& observed, const std::string& message,
                           const std::optional<Identity>& identity) {
    return Check{.name = "compare",
                 .status = passed ? Status::pass : Status::fail,
                 .message = message,
                 .identity = identity,
                 .fusion = row_of(comparison, observed)};
  };
  if (second.refused) return finding(true, "rejected", "the second program is refused", std::nullopt);

  Tensors compared;
  for (const std::string& name : comparison.tensors) compared.emplace(name, first.scope.at(name));
  const Identity bits = compare_bits(context.worker, compared, second.scope);
  const std::string summary = "the two programs: " + describe(bits);
  const bool must_differ = comparison.outcome == Outcome::differs;
  if (bits.differing == 0) {
    return finding(!must_differ, "identical", summary + (must_differ ? ", but they should differ" : ""),
                   bits);
  }
  if (comparison.outcome == Outcome::identical) return finding(false, "other bits", summary, bits);

  if (const Identity apart = separate(context, comparison, first, second); apart.differing > 0) {
    return finding(must_differ, "differs", "the two programs: " + describe(apart) + " beyond both bounds",
                   apart);
  }
  const bool promised = promises_same_bits(context, comparison);
  return finding(!must_differ && !promised, "preserves",
                 summary + (must_differ ? ", but none beyond both bounds"
                            : promised  ? " within their bounds, though the same bits are promised"
                                        : " within their bounds"),
                 bits);
}

class Compare final : public Checker {
 public:
  void after_program(CaseContext& context, const Tensors& inputs, const ProgramRun& first) override {
    const std::optional<Comparison>& comparison = context.item.comparison;
    if (!comparison) return;
    if (const auto lacking = why_unrunnable(context.worker.implementation, comparison->nodes)) {
      obstacle_ = *lacking;
      return;
    }
    const bool rejected = comparison->outcome == Outcome::rejected;
    const std::optional<ProgramRun> second =
        run_program(context, comparison->nodes, inputs, rejected ? Expect::reject : Expect::accept);
    if (!second || (second->refused && !rejected)) return;
    context.findings.enter("");
    context.findings.record(compare_programs(context, *comparison, first, *second));
    obstacle_.clear();
  }

  void finish_case(CaseContext& context) override {
    if (!context.item.comparison || obstacle_.empty()) return;
    context.findings.record({.name = "compare",
                             .status = Status::skip,
                             .message = obstacle_,
                             .fusion = row_of(*context.item.comparison, "not checked")});
  }

 private:
  /// Why the programs have not been compared.
  std::string obstacle_ = "a program stopped early";
};

}  // namespace

std::unique_ptr<Checker> checks::compare() { return std::make_unique<Compare>(); }

}  // namespace conformance
