// A call against the other ways to compute it, such as its unfused chains, with the same implementation.
#include <fmt/core.h>

#include "harness/check/table.hpp"
#include "harness/execute/bit_comparison.hpp"
#include "harness/execute/features.hpp"
#include "harness/procedure/call_procedure.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

/// A chain's intermediates are float32, so a huge call goes through it a part at a time.
constexpr std::int64_t part_elements = std::int64_t{1} << 28;

struct CannotRun {
  std::string reason;
};

struct NodeRun {
  explicit NodeRun(ResolvedCall call) : resolved(std::move(call)) {}

  ResolvedCall resolved;
  std::optional<GuardedRunner> runner;
};

struct ChainRun {
  Tensors scope;
  std::shared_ptr<std::optional<std::int64_t>> launches = std::make_shared<std::optional<std::int64_t>>(0);
};

ChainRun run_chain(const AcceptedCall& accepted, const std::string& check, const Chain& chain,
                   const Call& call) {
  WorkerResources& worker = accepted.worker();
  ChainRun run{chain.constants};
  run.scope.insert(call.inputs.begin(), call.inputs.end());
  worker.memory.make_resident(run.scope);
  // The nodes of other chains may take results that the host must read first.
  const bool batches = accepted.batches_runs && chain.kind != Chain::Kind::equivalent;
  for (const Node& node : chain.nodes) {
    const auto own = std::make_shared<NodeRun>(resolve_node(node, run.scope));
    const ResolvedCall& resolved = own->resolved;
    const ConformanceOperator* op = worker.implementation.find(node.op);
    if (resolved.rejection)
      throw std::logic_error(fmt::format("the {} is invalid: {}", check, *resolved.rejection));
    check_addresses(resolved);
    if (op == nullptr || !CallContext{accepted.in_case, *op, resolved}.takes_type()) {
      throw CannotRun{"the implementation lacks " + node.op};
    }
    for (const std::string& feature : missing_features(*op, resolved)) {
      if (feature != mixed_precision) throw CannotRun{"the implementation lacks the feature " + feature};
    }
    GuardedRunner& runner = own->runner.emplace(worker, *op, resolved);
    const RunConditions conditions{.check = check,
                                   .description = fmt::format("of {} in the {}", node.op, check),
                                   .trusts_stream = accepted.trusts_stream};
    const auto count_launches = [&runner, total = run.launches](const Observations&) {
      const std::optional<std::int64_t> launches = runner.count_launches();
      *total = *total && launches ? std::optional(**total + *launches) : std::nullopt;
    };
    if (batches) accepted.in_case.batch.add({{own, &runner}, conditions, nullptr, count_launches});
    const Answer answer =
        batches ? launch_batch(accepted.in_case) : run_checked(accepted.in_case, runner, conditions).answer;
    if (!answer.ok()) throw CannotRun{fmt::format("{} was not answered: {}", node.op, answer.message)};
    publish(resolved, runner.keep_results(), run.scope);
    if (!batches) count_launches({});
  }
  finish_batch(accepted.in_case);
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

Identity compare_with_chain(const AcceptedCall& accepted, const Chain& of_whole, std::size_t which) {
  const Tensors& fused = accepted.baseline;
  const std::string& check = of_whole.name;
  const RowSplit split = accepted.op().rows(accepted.call());
  const std::int64_t part_rows = std::max<std::int64_t>(part_elements / split.widest_row(accepted.call()), 1);
  const bool whole = part_rows >= split.rows;
  Identity total;
  for (std::int64_t first = 0; first == 0 || first < split.rows; first += part_rows) {
    const std::int64_t rows = std::min(part_rows, split.rows - first);
    const Call call = whole ? accepted.call() : split.slice(accepted.call(), first, rows);
    const Chain chain = whole ? of_whole : accepted.op().chains(call).at(which);
    const ChainRun run = run_chain(accepted, check, chain, call);
    const Tensors own = whole ? fused : split.slice(fused, first, rows);
    Identity part = compare_bits(accepted.worker(), own, comparable(chain, own, run.scope));
    if (!chain.compared.empty()) part.elements = 0;
    for (const auto& [name, indices] : chain.compared) part.elements += std::ssize(indices);
    total.elements += part.elements;
    total.differing += part.differing;
    total.other_launches = *run.launches;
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

Check check_chain(AcceptedCall& accepted, const Chain& chain, std::size_t which) {
  const bool must_match =
      chain.kind == Chain::Kind::equivalent ||
      (chain.kind == Chain::Kind::float32 && accepted.promises(CONFORMANCE_PROMISE_MATCHES_UNFUSED));
  Identity identity = compare_with_chain(accepted, chain, which);
  // Only the fused call was seen to keep to its stream. If a node does not, that is for its own cases to
  // report.
  if (must_match && identity.differing > 0 && std::exchange(accepted.trusts_stream, false)) {
    accepted.batches_runs = false;
    identity = compare_with_chain(accepted, chain, which);
  }
  identity.launches = accepted.launches;
  std::string message = describe(identity);
  if (identity.launches && identity.other_launches && chain.kind != Chain::Kind::equivalent) {
    message += fmt::format("; launches: {} fused, {} unfused", *identity.launches, *identity.other_launches);
  }
  return {.name = chain.name,
          .status = must_match && identity.differing > 0 ? Status::fail : Status::pass,
          .message = message,
          .identity = identity};
}

class Chains final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    accepted.release_runner();
    const std::vector<Chain> chains = accepted.op().chains(accepted.call());
    for (std::size_t which = 0; which < chains.size(); ++which) {
      try {
        accepted.findings().record(check_chain(accepted, chains[which], which));
      } catch (const CannotRun& obstacle) {
        accepted.findings().not_checked(chains[which].name, obstacle.reason);
      } catch (const OutOfMemory& error) {
        accepted.findings().not_checked(chains[which].name, error.what());
      }
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::chains() { return std::make_unique<Chains>(); }

}  // namespace conformance
