#include "harness/library/session.hpp"

#include <nlohmann/json.hpp>

#include "harness/case/suite.hpp"
#include "harness/check/table.hpp"
#include "harness/execute/foreign_code.hpp"
#include "harness/library/python_tensors.hpp"
#include "harness/procedure/case_procedure.hpp"
#include "harness/support/parallel.hpp"
#include "harness/workers/plugin_kernels.hpp"
#include "harness/workers/worker.hpp"
#include "reports/json_report.hpp"

namespace conformance {
namespace {

/// Returns the answer, which lives until the next question, and sets its size.
using TracerCallback = const char* (*)(const char* question, std::size_t bytes, std::size_t* answer_bytes);

template <class Pointer>
Pointer pointer_in(const Message& address) {
  return reinterpret_cast<Pointer>(address.get<std::uintptr_t>());
}

Implementation started(const Message& request) {
  prepare_worker_process();
  // The kernel keeps the caller's floating-point mode, and the reference gets the default.
  {
    const ImplementationScope callers_mode;
  }
  const std::string name = request.at("backend");
  const auto backend = std::ranges::find_if(all_backends(), [&](const Backend& row) {
    return row.name == name && row.target == request.at("target");
  });
  if (backend == all_backends().end()) throw std::logic_error("there is no backend " + name);
  return {.name = "conformance.check",
          .operators = {},
          .backend = &*backend,
          .runtime = backend->start(false),
          .compiles = true};
}

Tracer tracer_in(const Message& address, bool has_gpu) {
  const auto ask = [callback = pointer_in<TracerCallback>(address)](const Message& question) {
    std::string packed;
    Message::to_msgpack(question, packed);
    std::size_t bytes = 0;
    const char* const answer = callback(packed.data(), packed.size(), &bytes);
    return Message::from_msgpack(answer, answer + bytes);
  };
  return {ask, true, has_gpu};
}

Signature signature_in(const Message& op) {
  Signature signature{
      .id = op.at("id"), .inputs = {}, .outputs = {}, .is_replaceable = true, .is_outside = true};
  for (const Message& input : op.at("inputs"))
    signature.inputs.push_back({.name = input.at(0), .optional = input.at(1), .any_type = true});
  for (const Message& output : op.at("outputs"))
    signature.outputs.push_back({.name = output.at(0), .optional = output.at(1)});
  signature.attributes = attributes_in(op.at("attributes"));
  return signature;
}

/// Only a case's first run counts, since the later ones may be of other calls.
class FirstLaunch final : public Checker {
 public:
  explicit FirstLaunch(bool& has_launched) : has_launched_(has_launched) {}
  void after_first_answer(const CallContext& context, const Answer& /*answer*/) override {
    has_launched_ = context.worker().runtime().has_launched();
  }

 private:
  bool& has_launched_;
};

bool is_one_call(const Case& item) { return item.body.find("nodes") == nullptr && item.steps == 1; }

const char* name_of(Aftermath aftermath) {
  constexpr std::array names{"usable", "faulted", "faulted_somewhere", "faulted_between_runs"};
  return names.at(static_cast<std::size_t>(aftermath));
}

}  // namespace

Session::Session(const Message& start)
    : worker_(started(start), processor_count(), *pointer_in<Heartbeat*>(start.at("heartbeat"))) {}

Message Session::describe() const { return to_json_text(describe_worker(worker_, {})); }

Message Session::define(const Message& request) {
  settings_ = {.grades = {grade_named(request.at("precision").get<std::string>()), {}},
               .seed = request.at("seed"),
               .profile = Profile::bare_kernel};
  // Before the caller's own limit, since only the interpreter can say where a kernel is stuck.
  if (Detectors* const detectors = worker_.runtime().detectors()) {
    detectors->set_limits(worker_.threads,
                          std::chrono::duration<double>(0.8 * request.at("timeout").get<double>()));
  }
  tracer_ = tracer_in(request.at("tracer"), worker_.backend().is_gpu());
  stored_.clear();
  signatures_.clear();
  std::map<std::string, ConformanceOperator>& operators = worker_.implementation.operators;
  operators.clear();
  for (const Message& described : request.at("operators")) {
    auto& [id, op] = *operators.try_emplace(signatures_.emplace_back(signature_in(described)).id).first;
    op.struct_size = sizeof(op);
    op.id = id.c_str();
    op.dtypes = CONFORMANCE_ALL_FLOATS;
    op.alignment = request.at("alignment");
    op.run = pointer_in<decltype(op.run)>(described.at("run"));
  }
  register_operators(false);
  return {};
}

void Session::register_operators(bool is_lenient) const {
  for (Signature signature : signatures_) {
    for (OutputParameter& output : signature.outputs) output.optional = output.optional && is_lenient;
    register_operator(traced_operator(std::move(signature), tracer_));
  }
}

Message Session::load(const Message& request) {
  const auto names = request.at("files").get<std::vector<std::string>>();
  const std::vector<std::filesystem::path> files(names.begin(), names.end());
  std::vector<Case> cases;
  try {
    cases = load_cases(files);
  } catch (const UsageError&) {
    // A stored case may list only what the reference returns.
    register_operators(true);
    const std::shared_ptr<void> restore(nullptr, [this](void*) { register_operators(false); });
    cases = load_cases(files);
  }
  Message listed = Message::array();
  for (Case& item : cases) {
    listed.push_back(
        {{"id", item.id},
         {"op", item.op},
         {"place", stored_.size()},
         {"attributes", to_message(is_one_call(item) ? item.nodes.at(0).attributes : Attributes())}});
    stored_.push_back(std::move(item));
  }
  return listed;
}

Message Session::stored_inputs(const Message& request) const {
  const Case& item = stored_.at(request.at("place"));
  if (!is_one_call(item)) return {};
  Message inputs = Message::object();
  for (const auto& [name, tensor] : item.generate_inputs(settings_.seed)) {
    if (!tensor.has_contents()) return {};
    inputs[name] = with_contents(tensor);
  }
  return inputs;
}

Case Session::case_in(const Message& request) const {
  Case item = request.at("place").is_null() ? Case() : stored_.at(request.at("place"));
  item.id = request.at("id");
  item.op = request.at("op");
  item.weak_on_purpose = item.weak_on_purpose || request.at("may_be_weak");
  if (request.at("inputs").is_null()) return item;
  Node node{item.op, {}, {}};
  for (const AttributeParameter& own : attributes_in(request.at("attributes")))
    node.attributes[own.name] = own.value;
  std::vector<TensorDefinition> inputs;
  Call call{{}, tensors_in(request.at("inputs"), &worker_.memory), {}};
  for (const auto& [name, tensor] : call.inputs) {
    node.inputs.push_back({name, name});
    inputs.push_back({.name = name,
                      .spec = tensor.spec(),
                      .memory = tensor.memory,
                      .patches = {},
                      .source = tensor.source});
  }
  const Operator& op = *find_operator(item.op);
  for (const OutputParameter& output : op.signature().outputs)
    node.outputs.push_back({output.name, output.name});
  item.dtype = op.type_parameter(call).value_or(inputs.empty() ? DType::float32 : inputs.front().spec.dtype);
  item.inputs = std::move(inputs);
  item.nodes = {std::move(node)};
  return item;
}

std::string Session::await_launch() try {
  worker_.runtime().await_launch("/libtorch_cuda");
  return {};
} catch (const std::runtime_error& error) {
  return error.what();
}

Message Session::count_launches() {
  const Runtime::LaunchCounts counts = worker_.runtime().count_launches();
  return {counts.own, counts.of_pytorch, counts.of_libraries};
}

Message Session::release_memory() {
  worker_.memory.trim();
  return {};
}

Message Session::check(const Message& request) {
  const Case item = case_in(request);
  CaseSettings settings = settings_;
  const std::string mode = request.at("mode");
  settings.mode = mode == "locating"         ? CaseMode::locating
                  : mode == "first_run_only" ? CaseMode::first_run_only
                                             : CaseMode::in_full;
  settings.nondeterministic = !request.at("deterministic").get<bool>();
  settings.tries_graphs = request.at("tries_graphs");
  settings.larger_inputs = tensors_in(request.at("larger_inputs"), &worker_.memory);
  if (request.at("may_compile")) worker_.implementation.compiled.clear();
  const bool counts_launches = request.at("counts_launches");
  const std::string launches_unseen = counts_launches ? await_launch() : "";

  Checkers checkers = all_checks(request.at("left_out").get<std::set<std::string>>());
  bool has_launched = false;
  if (counts_launches && launches_unseen.empty())
    checkers.push_back(std::make_unique<FirstLaunch>(has_launched));
  CaseOutcome outcome = check_case(worker_, item, settings, checkers);
  outcome.result.new_lines = take_lines(worker_.runtime());
  return {{"result", to_json_text(outcome.result)},
          {"aftermath", name_of(outcome.aftermath)},
          {"has_launched", has_launched},
          {"launches_unseen", launches_unseen}};
}

}  // namespace conformance
