#include "harness/check/chains.hpp"

#include <fmt/core.h>

#include "harness/check/identity.hpp"
#include "harness/check/variations.hpp"
#include "harness/check/whole_program.hpp"
#include "reference/number_format.hpp"

namespace conformance {
namespace {

/// A chain's intermediates are float32, so a huge call goes through it a part at a time.
constexpr std::int64_t part_elements = std::int64_t{1} << 28;

struct CannotRun {
  std::string reason;
};

struct ChainRun {
  Tensors scope;
  std::optional<std::int64_t> launches = 0;
};

/// An operator that has had no case of its own yet is tried once with late inputs, which may spare its later
/// runs their waits. It is for its own cases to report a fault.
Tensors results_of(Session& session, Rig& rig, Habits& habits) {
  if (!session.overlaps_work() || habits.keeps_to_its_stream.has_value()) return rig.keep_results();
  Tensors results = rig.copy_results();
  if (has_elements(results)) {
    const Outcome late = rig.run(late_inputs_trial(), results);
    habits.keeps_to_its_stream = late.answer.ok() && !late.differs && late.stall_held;
  }
  return results;
}

ChainRun run_chain(const CallContext& context, const std::string& check, const Chain& chain,
                   const Call& call) {
  Session& session = context.session;
  ChainRun run{chain.constants};
  run.scope.insert(call.inputs.begin(), call.inputs.end());
  session.memory.make_resident(run.scope);
  for (const Node& node : chain.nodes) {
    const BoundCall bound = bind_node(node, run.scope);
    const ConformanceOperator* op = session.implementation.find(node.op);
    if (bound.rejection) {
      throw std::logic_error(fmt::format("the {} is invalid: {}", check, *bound.rejection));
    }
    check_addresses(bound);
    if (op == nullptr || !takes_type(*op, bound)) throw CannotRun{"the implementation lacks " + node.op};
    Rig rig(session, context.findings, *op, bound);
    const Answer answer = rig.run({check, fmt::format("of {} in the {}", node.op, check)}).answer;
    if (!answer.ok()) throw CannotRun{fmt::format("{} was not answered: {}", node.op, answer.message)};
    publish(bound, results_of(session, rig, session.habits[node.op]), run.scope);
    const std::optional<std::int64_t> launches = rig.count_launches();
    run.launches = run.launches && launches ? std::optional(*run.launches + *launches) : std::nullopt;
  }
  return run;
}

/// `chain`'s results, with the elements that are not to be compared taken from `own`.
Tensors comparable(const Chain& chain, const Tensors& own, Tensors results) {
  if (chain.compared.empty()) return results;
  Tensors merged = own;
  for (const auto& [name, indices] : chain.compared) {
    Tensor& tensor = merged.at(name);
    std::vector<std::byte> bytes = tensor.read(0, tensor.size());
    for (const std::int64_t i : indices) {
      store_bits(bytes.data(), static_cast<std::size_t>(i), size_of(tensor.dtype),
                 results.at(name).bits_at(i));
    }
    tensor = tensor.with_bytes(std::move(bytes));
  }
  return merged;
}

Identity compare_with_chain(const CallContext& context, const Chain& of_whole, std::size_t which,
                            const Tensors& fused) {
  const std::string& check = of_whole.name;
  const RowSplit split = context.op().rows(context.call());
  const std::int64_t part_rows = std::max<std::int64_t>(part_elements / split.widest_row(context.call()), 1);
  const bool whole = part_rows >= split.rows;
  Identity total;
  for (std::int64_t first = 0; first == 0 || first < split.rows; first += part_rows) {
    const std::int64_t rows = std::min(part_rows, split.rows - first);
    const Call call = whole ? context.call() : split.slice(context.call(), first, rows);
    const Chain chain = whole ? of_whole : context.op().chains(call).at(which);
    const ChainRun run = run_chain(context, check, chain, call);
    const Tensors own = whole ? fused : split.slice(fused, first, rows);
    Identity part = compare_bits(context.session, own, comparable(chain, own, run.scope));
    if (!chain.compared.empty()) part.elements = 0;
    for (const auto& [name, indices] : chain.compared) part.elements += std::ssize(indices);
    total.elements += part.elements;
    total.differing += part.differing;
    total.other_launches = run.launches;
    if (total.difference || !part.difference) continue;
    total.difference = part.difference;
    if (whole) continue;
    const std::string& name = part.difference->tensor;
    const Shape& shape = call.outputs.at(name).shape;
    std::int64_t flat = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      flat = flat * shape[axis] + part.difference->index[axis];
    }
    total.difference->index = unflatten(split.locate(name, flat, first, rows), fused.at(name).shape);
  }
  return total;
}

}  // namespace

void check_chains(const CallContext& context, const Tensors& fused, std::optional<std::int64_t> launches) {
  const std::vector<Chain> chains = context.op().chains(context.call());
  for (std::size_t which = 0; which < chains.size(); ++which) {
    const Chain::Kind kind = chains[which].kind;
    const std::string& name = chains[which].name;
    if (kind == Chain::Kind::exported) {
      check_whole_program(context.session, context.findings, chains[which].nodes, context.call().inputs,
                          "optimised_chain");
    }
    try {
      Identity identity = compare_with_chain(context, chains[which], which, fused);
      identity.launches = launches;
      std::string message = describe(identity);
      if (launches && identity.other_launches && kind != Chain::Kind::equivalent) {
        message += fmt::format("; launches: {} fused, {} unfused", *launches, *identity.other_launches);
      }
      const bool must_match =
          kind == Chain::Kind::equivalent ||
          (kind == Chain::Kind::float32 && context.promises(CONFORMANCE_PROMISE_MATCHES_UNFUSED));
      const bool failed = must_match && identity.differing > 0;
      context.findings.record({.name = name,
                               .status = failed ? Status::fail : Status::pass,
                               .message = message,
                               .identity = identity});
    } catch (const CannotRun& obstacle) {
      context.findings.not_checked(name, obstacle.reason);
    } catch (const OutOfMemory& error) {
      context.findings.not_checked(name, error.what());
    }
  }
}

}  // namespace conformance
