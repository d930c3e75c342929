#include "harness/outside/graph_message.hpp"

#include <nlohmann/json.hpp>

#include "harness/support/names.hpp"

namespace conformance {

TensorSpec spec_in(const Message& tensor) {
  return {dtype_named(tensor.at("dtype").get<std::string>()).value(), tensor.at("shape")};
}

Message without_contents(const TensorSpec& spec) {
  return {{"dtype", name_of(spec.dtype)}, {"shape", spec.shape}};
}

Message with_contents(const Tensor& tensor) {
  const Tensor fetched = tensor.fetched();
  const auto* first = reinterpret_cast<const std::uint8_t*>(fetched.host_bytes().data());
  Message described = without_contents(tensor);
  described["bytes"] = Message::binary({first, first + tensor.bytes()});
  return described;
}

TracedGraph graph_in(const Message& described) {
  std::vector<GraphNode> nodes;
  for (const Message& node : described.at("nodes")) {
    const Message::binary_t& bytes = node.at("numbers").get_binary();
    std::vector<double> numbers(bytes.size() / sizeof(double));
    std::copy_n(bytes.begin(), numbers.size() * sizeof(double),
                reinterpret_cast<std::uint8_t*>(numbers.data()));
    nodes.push_back({node.at("op"), node.at("shape"), node.at("operands"), node.at("lists"), node.at("name"),
                     std::move(numbers)});
  }
  std::vector<GraphOutput> outputs;
  for (const auto& [name, output] : described.at("outputs").items())
    outputs.push_back({name, spec_in(output).dtype, output.at("node")});
  return {std::move(nodes), std::move(outputs)};
}

}  // namespace conformance
