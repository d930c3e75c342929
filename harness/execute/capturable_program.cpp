#include "harness/execute/capturable_program.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace conformance {

CapturableProgram::CapturableProgram(WorkerResources& worker, const Case& item, std::uint64_t first_seed,
                                     std::int64_t layers, bool unfused)
    : worker_(worker) {
  if (std::ranges::any_of(item.inputs, [](const TensorDefinition& input) { return !input.edits.empty(); })) {
    throw InvalidCase("a graph has no place for before_step");
  }
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    const std::uint64_t seed = first_seed + static_cast<std::uint64_t>(layer);
    const Tensors inputs = place(item.generate_inputs(seed));
    scope_.clear();
    for (std::int64_t step = 0; step < item.steps; ++step) {
      item.begin_step(step, inputs, seed, scope_);
      for (const Node& node : item.nodes) add(node, scope_, unfused);
    }
  }
}

Region CapturableProgram::carve(std::size_t bytes, Memory memory) {
  constexpr std::size_t shared_page = std::size_t{2} << 20;
  if (memory != Memory::device || bytes > shared_page / 2) {
    return *all_regions_.emplace_back(worker_.memory.allocate(bytes, memory));
  }
  bytes = (bytes / 512 + 1) * 512;
  if (spare_.bytes < bytes) {
    spare_ = *all_regions_.emplace_back(worker_.memory.allocate(shared_page, memory));
  }
  const Region part{spare_.base, bytes, memory};
  spare_ = {spare_.base + bytes, spare_.bytes - bytes, memory};
  return part;
}

Tensors CapturableProgram::place(Tensors inputs) {
  for (const auto& [name, tensor] : inputs) {
    if (tensor.memory == Memory::none) throw InvalidCase(name + " has no memory");
    regions_[name] = carve(tensor.bytes(), tensor.memory);
  }
  for (auto& [name, tensor] : inputs) {
    const auto base_of = [&](const std::string& target) {
      if (!regions_.contains(target)) {
        throw InvalidCase("in a graph, only an input can be pointed at, and " + target + " is none");
      }
      return regions_.at(target).base;
    };
    worker_.memory.upload(
        tensor.addresses.empty() ? tensor : tensor.with_bytes(with_addresses(tensor, base_of)),
        base_of(name));
    tensor.source = worker_.memory.borrowed(tensor, base_of(name)).source;
  }
  return inputs;
}

Tensor CapturableProgram::buffer_for(const ResolvedCall& resolved, const Node& node,
                                     const NodeOutput& output) {
  if (!output.alias.empty()) return resolved.call.input(output.alias);
  const auto input = std::ranges::find(node.inputs, output.tensor, &NodeInput::tensor);
  if (input == node.inputs.end()) return allocate(resolved.call.outputs.at(output.parameter));
  const OutputParameter& parameter =
      *std::ranges::find(resolved.op->signature().outputs, output.parameter, &OutputParameter::name);
  if (std::ranges::count(parameter.in_place_over, input->parameter) == 0) {
    throw InvalidCase(fmt::format("in a graph {} would be rewritten in place, which {} does not allow",
                                  output.tensor, node.op));
  }
  return resolved.call.input(input->parameter);
}

void CapturableProgram::add(const Node& node, Tensors& scope, bool unfused) {
  if (std::ranges::any_of(node.inputs, [](const NodeInput& input) { return input.columns.has_value(); })) {
    throw InvalidCase("a graph has no place for a copy of columns");
  }
  const ResolvedCall resolved = resolve_node(node, scope);
  if (resolved.rejection) throw InvalidCase("a graph cannot hold a refusal: " + *resolved.rejection);
  if (!resolved.strides.empty()) throw InvalidCase("a graph has no place for strides");
  for (const Chain& chain : unfused ? resolved.op->chains(resolved.call) : std::vector<Chain>()) {
    if (chain.kind != Chain::Kind::exported) continue;
    Tensors inner = resolved.call.inputs;
    for (const Node& link : chain.nodes) add(link, inner, false);
    for (const auto& [name, spec] : resolved.call.outputs) inner.at(name).shape = spec.shape;
    return publish(resolved, inner, scope);
  }

  const ConformanceOperator* op = worker_.implementation.find(node.op);
  if (op == nullptr) throw InvalidCase("the implementation lacks " + node.op);
  for (const std::string& feature : missing_features(*op, resolved))
    throw InvalidCase("the implementation lacks the feature " + feature);
  Step& step = steps_.emplace_back(*op, resolved);
  step.results = resolved.call.inputs;
  for (const NodeOutput& output : node.outputs) {
    step.results.emplace(output.parameter, buffer_for(resolved, node, output));
  }
  for (const auto& [name, tensor] : step.results) {
    step.abi.set_address(name, DeviceMemory::address_of(tensor));
    bytes_ += tensor.bytes();
  }
  step.results.insert(resolved.call.reachable.begin(), resolved.call.reachable.end());
  if (const std::size_t bytes = step.abi.workspace_bytes(); bytes > 0) {
    step.workspace = allocate({DType::uint8, {static_cast<std::int64_t>(bytes)}});
  }
  publish(resolved, step.results, scope);
}

Answer CapturableProgram::enqueue() {
  for (Step& step : steps_) {
    std::byte* const workspace = DeviceMemory::address_of(step.workspace);
    Answer answer = step.abi.run(workspace, workspace != nullptr ? step.workspace.bytes() : 0,
                                 worker_.runtime().stream());
    if (!answer.ok()) return answer;
  }
  return {};
}

}  // namespace conformance
