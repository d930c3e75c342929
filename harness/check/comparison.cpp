#include "harness/check/comparison.hpp"

#include <fmt/core.h>

#include "harness/check/identity.hpp"
#include "harness/check/verdict.hpp"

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
  Allowances(const ProgramRun& run, Grade grade) : run_(run), grade_(grade) {}

  /// Null for a tensor that is judged exactly or in fields.
  const Expectation* of(const std::string& tensor) {
    constexpr std::int64_t most_elements = 1 << 26;
    const auto& [bound, result] = run_.writers.at(tensor);
    if (run_.scope.at(tensor).size() > most_elements) {
      throw OutOfMemory(tensor + " is above the 2^26 elements whose bounds can be compared");
    }
    const DType type = bound->op->storage_type(bound->call);
    const auto [entry, is_new] = evaluations_.try_emplace(bound.get(), Arithmetic(grade_, type));
    if (is_new) bound->op->evaluate(bound->call, entry->second);
    const std::vector<Expectation>& all = entry->second.expectations();
    const auto found = std::ranges::find(all, result, &Expectation::output);
    return found == all.end() ? nullptr : &*found;
  }

 private:
  const ProgramRun& run_;
  Grade grade_;
  std::map<const BoundCall*, Evaluation> evaluations_;
};

/// Counts the elements for which no one value would pass in both programs.
Identity separate(Session& session, const Comparison& comparison, const ProgramRun& first,
                  const ProgramRun& second) {
  Allowances before(first, session.options.grade);
  Allowances after(second, session.options.grade);
  Identity total;
  for (const std::string& name : comparison.tensors) {
    const Tensor& own = first.scope.at(name);
    Identity part = compare_bits(session, {{name, own}}, second.scope);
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

bool promises_same_bits(const Session& session, const Comparison& comparison) {
  return std::ranges::all_of(comparison.nodes, [&](const Node& node) {
    return (session.implementation.find(node.op)->promises & CONFORMANCE_PROMISE_MATCHES_UNFUSED) != 0;
  });
}

}  // namespace

void ProgramRun::note_writer(const BoundCall& bound) {
  const auto call = std::make_shared<const BoundCall>(bound);
  for (const auto& [result, tensor] : bound.destinations) {
    writers.insert_or_assign(tensor, Writer{call, result});
  }
}

Check compare_programs(Session& session, const Comparison& comparison, const ProgramRun& first,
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
  const Identity bits = compare_bits(session, compared, second.scope);
  const std::string summary = "the two programs: " + describe(bits);
  const bool must_differ = comparison.outcome == Outcome::differs;
  if (bits.differing == 0) {
    return finding(!must_differ, "identical", summary + (must_differ ? ", but they should differ" : ""),
                   bits);
  }
  if (comparison.outcome == Outcome::identical) return finding(false, "other bits", summary, bits);

  if (const Identity apart = separate(session, comparison, first, second); apart.differing > 0) {
    return finding(must_differ, "differs", "the two programs: " + describe(apart) + " beyond both bounds",
                   apart);
  }
  const bool promised = promises_same_bits(session, comparison);
  return finding(!must_differ && !promised, "preserves",
                 summary + (must_differ ? ", but none beyond both bounds"
                            : promised  ? " within their bounds, though the same bits are promised"
                                        : " within their bounds"),
                 bits);
}

Check not_compared(const Comparison& comparison, const std::string& why) {
  return {
      .name = "compare", .status = Status::skip, .message = why, .fusion = row_of(comparison, "not checked")};
}

}  // namespace conformance
