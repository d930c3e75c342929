#include "harness/outside/traced_operator.hpp"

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

Message ask(const Tracer& tracer, const Message& question) {
  Message answer = tracer(question);
  if (answer.contains("error")) throw UsageError(answer["error"].get<std::string>());
  return answer;
}

Message without_contents(const TensorSpec& spec) {
  return {{"dtype", name_of(spec.dtype)}, {"shape", spec.shape}};
}

TracedGraph graph_in(const Message& answer) {
  std::vector<GraphNode> nodes;
  for (const Message& node : answer.at("nodes")) {
    const Message::binary_t& bytes = node.at("numbers").get_binary();
    std::vector<double> numbers(bytes.size() / sizeof(double));
    std::copy_n(bytes.begin(), numbers.size() * sizeof(double),
                reinterpret_cast<std::uint8_t*>(numbers.data()));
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
  TracedOperator(Signature signature, Tracer tracer)
      : Operator(std::move(signature)), tracer_(std::move(tracer)) {}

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
    const Message drawn = ask(tracer_, {{"ask", "draw"}, {"op", signature().id}, {"seed", dice.bits()}});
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

  Message question(const char* what, const Call& call, bool has_contents) const {
    Message inputs = Message::object();
    for (const InputParameter& parameter : signature().inputs) {
      if (parameter.optional && !call.has(parameter.name)) continue;
      const Tensor& tensor = call.input(parameter.name);
      inputs[parameter.name] = has_contents ? with_contents(tensor) : without_contents(tensor);
    }
    Message attributes = Message::object();
    for (const auto& [name, value] : call.attributes)
      attributes[name] = std::visit([](const auto& own) { return Message(own); }, value);
    return {{"ask", what}, {"op", signature().id}, {"inputs", inputs}, {"attributes", attributes}};
  }

  std::shared_ptr<const Trace> trace_of(const Call& call) const {
    return traced(question("trace", call, false));
  }

  /// Throws Rejection if the function does.
  std::shared_ptr<const Trace> traced(const Message& asked) const {
    constexpr std::size_t most_kept = 8;
    const std::vector<std::uint8_t> key = Message::to_msgpack(asked);
    const std::scoped_lock lock(mutex_);
    if (!traces_.contains(key)) {
      const Message answer = ask(tracer_, asked);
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

  Tracer tracer_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<std::uint8_t>, std::shared_ptr<const Trace>> traces_;
};

Attribute default_in(const Message& value) {
  if (value.is_number_float()) return FloatFormat(DType::float32).round(value.get<double>());
  return value.is_string() ? Attribute(value.get<std::string>()) : Attribute(value.get<std::int64_t>());
}

}  // namespace

TensorSpec spec_in(const Message& tensor) {
  return {dtype_named(tensor.at("dtype").get<std::string>()).value(), tensor.at("shape")};
}

Message with_contents(const Tensor& tensor) {
  const Tensor fetched = tensor.fetched();
  const auto* first = reinterpret_cast<const std::uint8_t*>(fetched.host_bytes().data());
  Message described = without_contents(tensor);
  described["bytes"] = Message::binary({first, first + tensor.bytes()});
  return described;
}

std::unique_ptr<const Operator> traced_operator(Signature signature, Tracer tracer) {
  return std::make_unique<TracedOperator>(std::move(signature), std::move(tracer));
}

std::vector<std::unique_ptr<const Operator>> traced_operators(const std::string& path) {
  const Tracer tracer = [file = std::filesystem::absolute(path).string()](Message question) {
    question["file"] = file;
    std::string packed;
    Message::to_msgpack(question, packed);
    return Message::from_msgpack(ask_tracer(packed));
  };
  std::vector<std::unique_ptr<const Operator>> operators;
  const Message described = ask(tracer, {{"ask", "describe"}});
  for (const Message& op : described.at("operators")) {
    Signature signature{.id = op.at("id"), .inputs = {}, .outputs = {}, .is_outside = true};
    for (const Message& name : op.at("inputs")) signature.inputs.push_back({.name = name, .any_type = true});
    for (const Message& name : op.at("outputs")) signature.outputs.push_back({name});
    for (const auto& [name, attribute] : op.at("attributes").items())
      signature.attributes.push_back({name, default_in(attribute)});
    operators.push_back(traced_operator(std::move(signature), tracer));
  }
  return operators;
}

}  // namespace conformance
