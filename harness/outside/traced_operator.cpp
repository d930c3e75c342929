#include "harness/outside/traced_operator.hpp"

#include <boost/algorithm/hex.hpp>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <nlohmann/json.hpp>

#include "harness/outside/tracer_link.hpp"
#include "harness/support/names.hpp"
#include "harness/support/usage_error.hpp"
#include "reference/graph/graph.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

using Message = nlohmann::json;

Message ask(const Message& question) {
  Message answer = Message::parse(ask_tracer(question.dump()));
  if (answer.contains("error")) throw UsageError(answer["error"].get<std::string>());
  return answer;
}

TensorSpec spec_in(const Message& tensor) {
  return {dtype_named(tensor.at("dtype").get<std::string>()).value(), tensor.at("shape")};
}

TracedGraph graph_in(const Message& answer) {
  std::vector<GraphNode> nodes;
  for (const Message& node : answer.at("nodes")) {
    const std::string bytes = boost::algorithm::unhex(node.at("numbers").get<std::string>());
    std::vector<double> numbers(bytes.size() / sizeof(double));
    bytes.copy(reinterpret_cast<char*>(numbers.data()), numbers.size() * sizeof(double));
    nodes.push_back({node.at("op"), node.at("shape"), node.at("operands"), node.at("lists"), node.at("name"),
                     std::move(numbers)});
  }
  std::vector<GraphOutput> outputs;
  for (const auto& [name, output] : answer.at("outputs").items())
    outputs.push_back({name, spec_in(output).dtype, output.at("node")});
  return {std::move(nodes), std::move(outputs)};
}

/// What the function does for one call's types, shapes and attributes.
struct Trace {
  std::string rejection;
  std::map<std::string, TensorSpec> outputs{};
  std::optional<TracedGraph> graph{};
  /// Without a graph: the operation that has no rule.
  std::string lacking{};
};

class TracedOperator final : public Operator {
 public:
  TracedOperator(Signature signature, std::string file)
      : Operator(std::move(signature)), file_(std::move(file)) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    return trace_of(call)->outputs.at(output);
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    const std::shared_ptr<const Trace> trace = trace_of(call);
    (trace->graph ? trace : traced(question("estimate", call, true)))->graph->evaluate(call, evaluation);
  }

  std::string why_unbounded(const Call& call) const override {
    const std::string lacking = trace_of(call)->lacking;
    return lacking.empty() ? "" : lacking + " has no rule, so only its accuracy is checked, against float64";
  }

  Draft draw(Dice& dice) const override {
    const Message drawn =
        ask({{"file", file_}, {"ask", "draw"}, {"op", signature().id}, {"seed", dice.bits()}});
    Draft draft;
    for (const auto& [name, input] : drawn.items())
      draft.inputs[name] = {spec_in(input), input.at("contents")};
    return draft;
  }

  std::vector<InputElement> sources(const Call& call, const std::string& output,
                                    std::int64_t index) const override {
    std::vector<InputElement> alike;
    for (const auto& [name, input] : call.inputs) {
      if (input.shape == call.outputs.at(output).shape) alike.push_back({name, index});
    }
    return alike;
  }

  bool takes_uncertain_inputs() const override { return false; }

 private:
  void check_rules(const Call& call) const override {
    const std::shared_ptr<const Trace> trace = trace_of(call);
    const auto is_readable = [](const auto& input) { return input.second.has_contents(); };
    if ((trace->graph && !trace->graph->has_indices()) || !std::ranges::all_of(call.inputs, is_readable))
      return;
    Evaluation evaluation(Arithmetic(Grade::strict, storage_type(call)));
    evaluate(call, evaluation);
  }

  Message question(const char* what, const Call& call, bool with_contents) const {
    Message inputs = Message::object();
    for (const InputParameter& parameter : signature().inputs) {
      const Tensor& tensor = call.input(parameter.name);
      Message& input = inputs[parameter.name] = {{"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}};
      if (!with_contents) continue;
      const std::vector<std::byte> bytes = tensor.read(0, tensor.size());
      input["bytes"] =
          boost::algorithm::hex(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
    }
    Message attributes = Message::object();
    for (const auto& attribute : call.attributes) {
      // JSON has no infinity.
      const auto* real = std::get_if<double>(&attribute.second);
      attributes[attribute.first] =
          real != nullptr ? Message(number_text(*real))
                          : std::visit([](const auto& v) { return Message(v); }, attribute.second);
    }
    return {{"file", file_},
            {"ask", what},
            {"op", signature().id},
            {"inputs", inputs},
            {"attributes", attributes}};
  }

  std::shared_ptr<const Trace> trace_of(const Call& call) const {
    return traced(question("trace", call, false));
  }

  /// Throws Rejection if the function does.
  std::shared_ptr<const Trace> traced(const Message& asked) const {
    constexpr std::size_t most_kept = 8;
    const std::string key = asked.dump();
    const std::scoped_lock lock(mutex_);
    if (!traces_.contains(key)) {
      const Message answer = ask(asked);
      Trace trace{answer.value("rejection", "")};
      trace.lacking = answer.value("lacking", "");
      if (answer.contains("nodes")) trace.graph = graph_in(answer);
      if (trace.rejection.empty()) {
        for (const auto& [name, output] : answer.at("outputs").items()) trace.outputs[name] = spec_in(output);
      }
      if (traces_.size() == most_kept) traces_.clear();
      traces_[key] = std::make_shared<const Trace>(std::move(trace));
    }
    if (!traces_[key]->rejection.empty()) throw Rejection(traces_[key]->rejection);
    return traces_[key];
  }

  std::string file_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const Trace>> traces_;
};

Attribute default_in(const Message& attribute) {
  const Message& value = attribute.at("value");
  if (attribute.at("kind") == "float")
    return FloatFormat(DType::float32).round(std::stod(value.get<std::string>()));
  return value.is_string() ? Attribute(value.get<std::string>()) : Attribute(value.get<std::int64_t>());
}

}  // namespace

std::vector<std::unique_ptr<const Operator>> traced_operators(const std::string& path) {
  const std::string file = std::filesystem::absolute(path).string();
  std::vector<std::unique_ptr<const Operator>> operators;
  const Message described = ask({{"file", file}, {"ask", "describe"}});
  for (const Message& op : described.at("operators")) {
    Signature signature{.id = op.at("id"), .inputs = {}, .outputs = {}, .is_outside = true};
    for (const Message& name : op.at("inputs")) signature.inputs.push_back({.name = name, .any_type = true});
    for (const Message& name : op.at("outputs")) signature.outputs.push_back({name});
    for (const auto& [name, attribute] : op.at("attributes").items())
      signature.attributes.push_back({name, default_in(attribute)});
    operators.push_back(std::make_unique<TracedOperator>(std::move(signature), file));
  }
  return operators;
}

}  // namespace conformance
