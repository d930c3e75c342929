#include "harness/outside/traced_operator.hpp"

#include <filesystem>
#include <mutex>
#include <nlohmann/json.hpp>

#include "harness/case/resolved_call.hpp"
#include "harness/execute/device_memory.hpp"
#include "harness/outside/tracer_link.hpp"
#include "harness/support/usage_error.hpp"
#include "harness/values/digest.hpp"
#include "harness/values/judge.hpp"
#include "reference/numbers/number_format.hpp"
#include "reports/json_report.hpp"

namespace conformance {
namespace {

Message ask(const Tracer& tracer, const Message& question) {
  Message answer = tracer.ask(question);
  if (answer.contains("error")) throw UsageError(answer["error"].get<std::string>());
  return answer;
}

/// Describes tensors for one question, and keeps the copies that this needs.
class Loan {
 public:
  explicit Loan(const Tracer& tracer) : tracer_(tracer) {}

  Message of(const Tensor& tensor) {
    if (!tracer_.shares_memory) return with_contents(tensor);
    Message described = without_contents(tensor);
    const bool stays = stays_on_gpu(tensor);
    const std::byte* const address =
        stays ? DeviceMemory::address_of(tensor) : copies_.emplace_back(tensor.fetched()).host_bytes().data();
    described["address"] = reinterpret_cast<std::uintptr_t>(address);
    described["device"] = stays ? "cuda" : "cpu";
    return described;
  }

  bool stays_on_gpu(const Tensor& tensor) const {
    constexpr std::size_t most_fetched = std::size_t{1} << 20;
    return tracer_.shares_gpu && tensor.bytes() > most_fetched && DeviceMemory::address_of(tensor) != nullptr;
  }

 private:
  const Tracer& tracer_;
  std::vector<Tensor> copies_;
};

/// `judgement` has each output's size and digest.
Judgement completed(Judgement judgement, const Message& answer) {
  if (answer.contains("rejection")) throw InvalidCase(answer["rejection"].get<std::string>());
  judgement.tightest = grade_named(answer.at("tightest").get<std::string>());
  for (auto& [name, own] : judgement.outputs) {
    const Message& output = answer.at("outputs").at(name);
    own.unjudged = output.at("unjudged");
    own.zeros_pass = output.at("zeros_pass");
    own.zeros_are_right = output.at("zeros_are_right");
    own.checks = checks_from_json(output.at("checks").get<std::string>());
    if (std::optional<ErrorStats>& errors = own.checks.at(0).errors) errors->digest = own.stats.digest;
  }
  return judgement;
}

class TracedOperator final : public Operator, public OwnJudge {
 public:
  TracedOperator(Signature signature, Tracer tracer)
      : Operator(std::move(signature)), tracer_(std::move(tracer)) {}

  TensorSpec output_spec(const Call& call, const std::string& output) const override {
    return spec_in(outputs_of(call).at(output));
  }

  void evaluate(const Call& call, Evaluation& evaluation) const override {
    Loan loan(tracer_);
    graph_in(accepted(ask(tracer_, question("graph", call, &loan)))).evaluate(call, evaluation);
  }

  std::function<Judgement()> begin_judging(const Call& call, const Tensors& observed, Grade grade,
                                           bool may_wait) const override {
    Loan loan(tracer_);
    Message asked = question("judge", call, &loan);
    asked["grade"] = name_of(grade);
    asked["may_wait"] = may_wait && tracer_.shares_memory;
    asked["observed"] = Message::object();
    Judgement begun;
    for (const auto& [name, tensor] : observed) {
      const Tensor own = loan.stays_on_gpu(tensor) ? tensor : tensor.fetched();
      asked["observed"][name] = loan.of(own);
      begun.outputs[name].specified = own.size();
      if (!loan.stays_on_gpu(tensor))
        begun.outputs[name].stats.digest = digest_of(own.dtype, own.host_bytes(), 0);
    }
    const Message answer = ask(tracer_, asked);
    if (answer.contains("is_pending"))
      return [=, this] { return completed(begun, ask(tracer_, {{"ask", "finish"}})); };
    return [judgement = completed(std::move(begun), answer)] { return judgement; };
  }

  Draft draw(Dice& dice) const override {
    const Message drawn = ask(tracer_, {{"ask", "draw"}, {"op", signature().id}, {"seed", dice.bits()}});
    Draft draft;
    for (const auto& [name, input] : drawn.items())
      draft.inputs[name] = {spec_in(input), input.at("contents")};
    return draft;
  }

  bool takes_uncertain_inputs() const override { return false; }

 private:
  void check_rules(const Call& call) const override { outputs_of(call); }

  static Message accepted(Message answer) {
    if (answer.contains("rejection")) throw Rejection(answer["rejection"].get<std::string>());
    return answer;
  }

  /// Without a loan, it has only the inputs' types and shapes.
  Message question(const char* what, const Call& call, Loan* loan) const {
    Message inputs = Message::object();
    for (const InputParameter& parameter : signature().inputs) {
      if (parameter.optional && !call.has(parameter.name)) continue;
      const Tensor& tensor = call.input(parameter.name);
      inputs[parameter.name] = loan != nullptr ? loan->of(tensor) : without_contents(tensor);
    }
    const auto is_readable = [](const auto& input) { return input.second.has_contents(); };
    return {{"ask", what},
            {"op", signature().id},
            {"inputs", inputs},
            {"attributes", to_message(call.attributes)},
            {"has_values", loan != nullptr},
            {"can_have_values", std::ranges::all_of(call.inputs, is_readable)}};
  }

  /// Their types and shapes. Throws Rejection if the function does.
  Message outputs_of(const Call& call) const {
    constexpr std::size_t most_kept = 64;
    const Message asked = question("trace", call, nullptr);
    const std::scoped_lock lock(mutex_);
    if (!answers_.contains(asked)) {
      Message answer = ask(tracer_, asked);
      if (answers_.size() == most_kept) answers_.clear();
      answers_[asked] = std::move(answer);
    }
    if (!answers_[asked].contains("needs_values")) return accepted(answers_[asked]).at("outputs");
    Loan loan(tracer_);
    return accepted(ask(tracer_, question("trace", call, &loan))).at("outputs");
  }

  Tracer tracer_;
  mutable std::mutex mutex_;
  mutable std::map<Message, Message> answers_;
};

Attribute default_in(const Message& value) {
  if (value.is_number_float()) return FloatFormat(DType::float32).round(value.get<double>());
  return value.is_string() ? Attribute(value.get<std::string>()) : Attribute(value.get<std::int64_t>());
}

Tracer tracer_of(const std::string& path) {
  return {[file = std::filesystem::absolute(path).string()](Message question) {
    question["file"] = file;
    std::string packed;
    Message::to_msgpack(question, packed);
    return Message::from_msgpack(ask_tracer(packed));
  }};
}

}  // namespace

std::vector<AttributeParameter> attributes_in(const Message& defaults) {
  std::vector<AttributeParameter> attributes;
  for (const auto& [name, value] : defaults.items()) attributes.push_back({name, default_in(value)});
  return attributes;
}

Message to_message(const Attributes& attributes) {
  Message described = Message::object();
  for (const auto& [name, value] : attributes)
    described[name] = std::visit([](const auto& own) { return Message(own); }, value);
  return described;
}

std::vector<std::filesystem::path> made_case_files(const std::string& path, std::uint64_t seed) {
  const Message answer = ask(tracer_of(path), {{"ask", "make_cases"}, {"seed", seed}});
  const auto names = answer.at("files").get<std::vector<std::string>>();
  return {names.begin(), names.end()};
}

std::unique_ptr<const Operator> traced_operator(Signature signature, Tracer tracer) {
  return std::make_unique<TracedOperator>(std::move(signature), std::move(tracer));
}

std::vector<std::unique_ptr<const Operator>> traced_operators(const std::string& path) {
  const Tracer tracer = tracer_of(path);
  std::vector<std::unique_ptr<const Operator>> operators;
  const Message described = ask(tracer, {{"ask", "describe"}});
  for (const Message& op : described.at("operators")) {
    Signature signature{.id = op.at("id"), .inputs = {}, .outputs = {}, .is_outside = true};
    for (const Message& name : op.at("inputs")) signature.inputs.push_back({.name = name, .any_type = true});
    for (const Message& name : op.at("outputs")) signature.outputs.push_back({name});
    signature.attributes = attributes_in(op.at("attributes"));
    operators.push_back(traced_operator(std::move(signature), tracer));
  }
  return operators;
}

}  // namespace conformance
