#include "harness/bench/workload.hpp"

#include "harness/usage_error.hpp"

namespace conformance {

Workload::Workload(Session& session, const Case& item, std::int64_t layers, bool unfused)
    : session_(session) {
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    Tensors scope = item.generate_inputs(session.options.seed + static_cast<std::uint64_t>(layer));
    for (auto& [name, tensor] : scope) {
      if (tensor.memory != Memory::device)
        throw UsageError("a benchmark's tensors must be in device memory, and " + name + " is not");
      tensor = session.memory.resident(tensor);
    }
    for (const Node& node : item.nodes) publish(node, add(node, scope, unfused), scope);
  }
}

Tensors Workload::add(const Node& node, const Tensors& scope, bool unfused) {
  const BoundCall bound = bind_node(node, scope);
  if (bound.rejection) throw UsageError("a benchmark cannot be a refusal: " + *bound.rejection);
  for (const Chain& chain : unfused ? bound.op->chains(bound.call) : std::vector<Chain>()) {
    if (chain.kind != Chain::Kind::exported) continue;
    Tensors inner = bound.call.inputs;
    for (const Node& link : chain.nodes) publish(link, add(link, inner, false), inner);
    for (const auto& [name, spec] : bound.call.outputs) inner.at(name).shape = spec.shape;
    return inner;
  }

  const ConformanceOperator* op = session_.implementation.find(node.op);
  if (op == nullptr) throw UsageError("the implementation lacks " + node.op);
  Step& step = steps_.emplace_back(*op, bound.call);
  for (const auto& [name, spec] : bound.call.outputs)
    step.results.emplace(name, session_.memory.allocate(spec));
  for (const Tensors* tensors : std::initializer_list<const Tensors*>{&bound.call.inputs, &step.results}) {
    for (const auto& [name, tensor] : *tensors) {
      step.abi.set_address(name, DeviceMemory::address_of(tensor));
      bytes_ += tensor.bytes();
    }
  }
  step.workspace =
      session_.memory.allocate({DType::uint8, {static_cast<std::int64_t>(step.abi.workspace_bytes())}});
  return step.results;
}

void Workload::enqueue() {
  for (Step& step : steps_) {
    const Answer answer = step.abi.run(DeviceMemory::address_of(step.workspace), step.workspace.bytes(),
                                       session_.runtime().stream());
    if (!answer.ok()) throw UsageError("a call was not answered: " + answer.message);
  }
}

}  // namespace conformance
