#include "harness/case/case.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "harness/case/node_parser.hpp"
#include "harness/case/program_reader.hpp"

namespace conformance {
namespace {

constexpr std::int64_t max_steps = 1'000'000;

BenchSpec parse_bench(const Json& json) {
  json.allow_keys("bench", {"layers", "bytes", "min_copy_share", "min_chain_speedup", "max_empty_ratio"});
  const auto target = [&](const char* key) {
    return json.find(key) != nullptr ? std::optional(json.at(key).as_real(key)) : std::nullopt;
  };
  BenchSpec bench{1, std::nullopt, target("min_copy_share"), target("min_chain_speedup"),
                  target("max_empty_ratio")};
  if (const Json* layers = json.find("layers")) bench.layers = layers->as_integer("layers");
  if (const Json* bytes = json.find("bytes")) bench.bytes = bytes->as_integer("bytes");
  if (bench.layers < 1 || bench.layers > 1000 || bench.bytes.value_or(1) < 1) {
    json.fail("layers must be 1 to 1000, and bytes positive");
  }
  return bench;
}

std::int64_t count_of(const Json& value, const char* what, std::int64_t least, std::int64_t most) {
  const std::int64_t count = value.as_integer(what);
  if (count < least || count > most) value.fail(fmt::format("{} must be from {} to {}", what, least, most));
  return count;
}

void read_inputs(Case& item) {
  const Json& inputs = item.body.at("inputs");
  if (inputs.as_object("inputs").size() > max_nodes) inputs.fail("a case may have at most 1000 inputs");
  for (const auto& [name, json] : inputs.members()) {
    if (json.is(Json::Kind::null)) continue;
    json.allow_keys("a tensor", input_keys());
    item.inputs.push_back(parse_tensor(name, json, item.file.parent_path(), std::nullopt, item.steps));
    if (item.inputs.back().memory == Memory::none &&
        (item.expect != Expect::reject || item.body.find("nodes") != nullptr)) {
      json.fail("memory none is only for a case of one node that must be refused");
    }
  }
}

ExpectedValues parse_expected(const Case& item, const ProgramReader& program, const std::string& name,
                              const Json& json) {
  json.allow_keys("expected values", {"dtype", "shape", "fill", "values", "file", "key", "patches", "grade"});
  const TensorSpec& spec = program.written(name, json);
  const ProgramReader::Writer& writer = program.writers().at(name);
  ExpectedValues expected{parse_tensor(name, json, item.file.parent_path(), spec), Grade::strict, writer.node,
                          writer.result};
  if (expected.tensor.spec != spec) {
    json.fail(fmt::format("{} is {}{}", name, name_of(spec.dtype), to_text(spec.shape)));
  }
  if (const Json* grade = json.find("grade")) {
    expected.grade = static_cast<Grade>(grade->as_choice("grade", {grade_names.begin(), grade_names.end()}));
  }
  return expected;
}

Comparison parse_comparison(const Json& json, const ProgramReader& first, ProgramReader& second) {
  json.allow_keys("compare", {"nodes", "tensors", "outcome", "condition"});
  Comparison comparison;
  if (const Json* outcome = json.find("outcome")) {
    const auto& names = Comparison::outcome_names;
    comparison.outcome =
        static_cast<Comparison::Outcome>(outcome->as_choice("outcome", {names.begin(), names.end()}));
  }
  if (const Json* condition = json.find("condition"))
    comparison.condition = condition->as_string("condition");
  const bool rejected = comparison.outcome == Comparison::Outcome::rejected;
  second.add_nodes(json.at("nodes"), rejected ? Expect::reject : Expect::accept);
  comparison.nodes = second.nodes();
  if (rejected) return comparison;
  if (const Json* tensors = json.find("tensors")) {
    for (const Json::Member& name : tensors->as_array("tensors")) {
      comparison.tensors.push_back(name.value.as_string("a tensor's name"));
    }
  } else {
    for (const auto& [name, writer] : first.writers()) {
      if (second.writers().contains(name)) comparison.tensors.push_back(name);
    }
  }
  if (comparison.tensors.empty()) json.fail("the two programs have no tensor to compare");
  for (const std::string& name : comparison.tensors) {
    const TensorSpec& a = first.written(name, json);
    const TensorSpec& b = second.written(name, json);
    if (a.dtype != b.dtype || a.size() != b.size()) {
      json.fail(fmt::format("{} differs in type or size between the two programs", name));
    }
  }
  return comparison;
}

ObserverSpec parse_observer(const Case& item, const ProgramReader& program, const Json& json) {
  json.allow_keys("observer", {"tensor", "record_words", "sequence_word", "replays"});
  ObserverSpec observer{json.at("tensor").as_string("tensor")};
  const TensorSpec& spec = program.written(observer.tensor, json.at("tensor"));
  observer.record_words = count_of(json.at("record_words"), "record_words", 2, 1024);
  observer.sequence_word = count_of(json.at("sequence_word"), "sequence_word", 0, observer.record_words - 1);
  observer.replays = count_of(json.at("replays"), "replays", 1, max_steps / item.steps);
  const auto input = std::ranges::find(item.inputs, observer.tensor, &TensorDefinition::name);
  if (input == item.inputs.end() || input->memory != Memory::mapped || spec.dtype != DType::int64 ||
      spec.size() % observer.record_words != 0) {
    json.fail("the observer needs a mapped int64 input of whole records");
  }
  if (std::ranges::any_of(item.inputs,
                          [](const TensorDefinition& tensor) { return !tensor.edits.empty(); })) {
    json.fail("a graph has no place for the host's edits, so an observer cannot go with before_step");
  }
  return observer;
}

void move_to_host(std::vector<TensorDefinition>& inputs, const Program& nodes) {
  for (const Node& node : nodes) {
    const std::vector<InputParameter>& parameters = find_operator(node.op)->signature().inputs;
    for (const NodeInput& operand : node.inputs) {
      if (!std::ranges::find(parameters, operand.parameter, &InputParameter::name)->on_host) continue;
      const auto input = std::ranges::find(inputs, operand.tensor, &TensorDefinition::name);
      if (input != inputs.end() && input->memory == Memory::device) input->memory = Memory::host;
    }
  }
}

void read_programs(Case& item) {
  const Json& body = item.body;
  const Json* nodes = body.find("nodes");
  // First, so that a misspelt input is called that, and not a tensor that nothing reads.
  std::optional<Node> shorthand = nodes == nullptr ? std::optional(parse_shorthand_node(body)) : std::nullopt;
  read_inputs(item);
  ProgramReader program(item);
  if (shorthand) {
    program.add(std::move(*shorthand), body, item.expect);
  } else if (nodes != nullptr) {
    if (const Json* attrs = body.find("attrs")) attrs->fail("with nodes, attrs belong to each node");
    program.add_nodes(*nodes, item.expect);
    if (const Json* outputs = body.find("outputs")) {
      for (const Json::Member& name : outputs->as_array("outputs")) {
        program.written(name.value.as_string("an output"), name.value);
      }
    }
  }
  item.nodes = program.nodes();
  move_to_host(item.inputs, item.nodes);
  item.dtype = program.type_parameter().value_or(item.inputs.empty() ? DType::float32
                                                                     : item.inputs.front().spec.dtype);

  for (const char* key : {"expected", "compare", "observer", "steps"}) {
    if (item.expect == Expect::reject && body.find(key) != nullptr) {
      body.at(key).fail(fmt::format("a case that must be refused has no {}", key));
    }
  }
  if (const Json* expected = body.find("expected")) {
    for (const auto& [name, json] : expected->as_object("expected")) {
      if (!json.is(Json::Kind::null)) item.expected.push_back(parse_expected(item, program, name, json));
    }
  }
  std::optional<ProgramReader> second;
  if (const Json* compare = body.find("compare")) {
    item.comparison = parse_comparison(*compare, program, second.emplace(item));
    move_to_host(item.inputs, item.comparison->nodes);
    if (item.comparison->outcome == Comparison::Outcome::rejected && item.steps > 1) {
      compare->fail("a program that must be refused has no steps");
    }
  }
  if (const Json* observer = body.find("observer")) item.observer = parse_observer(item, program, *observer);
  for (const TensorDefinition& input : item.inputs) {
    if (nodes != nullptr && input.memory != Memory::mapped && !program.reads(input.name) &&
        !(second && second->reads(input.name))) {
      body.at("inputs").at(input.name).fail(fmt::format("no node reads {}", input.name));
    }
  }
}

}  // namespace

bool Case::has_tag(std::string_view tag) const { return std::ranges::find(tags, tag) != tags.end(); }

Tensors Case::generate_inputs(std::uint64_t seed) const {
  Tensors tensors;
  for (const TensorDefinition& input : inputs) tensors.emplace(input.name, input.generate(key(seed)));
  return tensors;
}

void Case::take_step_inputs(std::int64_t step, const Tensors& all_inputs, Tensors& scope) const {
  for (const TensorDefinition& input : inputs) {
    if (!input.per_step) continue;
    const Tensor& whole = all_inputs.at(input.name);
    scope.at(input.name) =
        whole.view({whole.shape.begin() + 1, whole.shape.end()}, whole.size() / steps * step);
  }
}

void Case::begin_step(std::int64_t step, const Tensors& all_inputs, std::uint64_t seed,
                      Tensors& scope) const {
  if (step == 0) scope = all_inputs;
  for (const TensorDefinition& input : inputs) {
    if (input.edits.contains(step)) {
      scope.at(input.name) = input.edited(scope.at(input.name), step, key(seed));
    }
  }
  take_step_inputs(step, all_inputs, scope);
}

const std::vector<std::string>& case_keys() {
  static const std::vector<std::string> keys{"name",   "op",      "description", "tags",     "attrs",
                                             "inputs", "outputs", "expect",      "expected", "nodes",
                                             "weak",   "bench",   "steps",       "compare",  "observer"};
  return keys;
}

Case parse_case(const ExpandedCase& expanded, const std::filesystem::path& file) {
  const Json& body = expanded.body;
  Case result;
  result.id = expanded.id;
  result.op = operator_named(body.at("op")).signature().id;
  result.file = file;
  result.body = body;
  if (const Json* description = body.find("description")) {
    result.description = description->as_string("description");
  }
  if (const Json* tags = body.find("tags")) {
    for (const Json::Member& tag : tags->as_array("tags")) {
      result.tags.push_back(tag.value.as_string("a tag"));
    }
  }
  if (const Json* expect = body.find("expect")) {
    result.expect = static_cast<Expect>(expect->as_choice("expect", {"accept", "reject", "may_reject"}));
  }

  if (const Json* weak = body.find("weak")) {
    result.weak_on_purpose = !weak->as_string("weak (the reason)").empty();
  }
  if (const Json* bench = body.find("bench")) result.bench = parse_bench(*bench);
  if (const Json* steps = body.find("steps")) result.steps = count_of(*steps, "steps", 1, max_steps);
  read_programs(result);
  const bool refusal = result.expect == Expect::reject ||
                       (result.comparison && result.comparison->outcome == Comparison::Outcome::rejected);
  if (refusal && !result.has_tag("rejection")) result.tags.emplace_back("rejection");
  return result;
}

}  // namespace conformance
