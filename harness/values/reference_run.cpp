#include "harness/values/reference_run.hpp"

#include "harness/case/resolved_call.hpp"
#include "reference/model/evaluation.hpp"

namespace conformance {

Tensors run_on_references(const Case& item, std::uint64_t seed, std::int64_t replays,
                          const std::function<void(std::int64_t step, const Tensors& scope)>& after_node) {
  const Tensors inputs = item.generate_inputs(seed);
  Tensors scope;
  item.begin_step(0, inputs, seed, scope);
  for (std::int64_t step = 0; step < replays * item.steps; ++step) {
    item.take_step_inputs(step % item.steps, inputs, scope);
    for (const Node& node : item.nodes) {
      const ResolvedCall resolved = resolve_node(node, scope);
      check_addresses(resolved);
      Evaluation evaluation(Arithmetic(Grade::strict, DType::float32));
      resolved.op->evaluate(resolved.call, evaluation);
      if (!evaluation.expectations().empty()) {
        throw InvalidCase(node.op + " has results that are not exact, so a graph of it cannot be foreseen");
      }
      publish(resolved, evaluation.exact(), scope);
      after_node(step, scope);
    }
  }
  return scope;
}

}  // namespace conformance
