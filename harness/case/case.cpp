#include "harness/case/case.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "harness/case/binding.hpp"
#include "harness/case/names.hpp"
#include "harness/case/node_parser.hpp"

namespace conformance {
namespace {

constexpr std::size_t max_nodes = 1000;

std::vector<std::string> names_in(const Tensors& scope) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : scope) names.push_back(name);
  return names;
}

/// The position of the string `value` among `names`.
std::size_t choice_of(const Json& value, const char* what, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, value.as_string(what));
  if (found == names.end()) value.fail(unknown_name(what, value.as_string(what), names));
  return static_cast<std::size_t>(found - names.begin());
}

BenchSpec parse_bench(const Json& json) {
  json.allow_keys("bench", {"layers", "bytes", "min_copy_share", "min_chain_speedup", "max_empty_ratio"});
  const auto target = [&](const char* key) {
    return json.find(key) != nullptr ? std::optional(json.at(key).as_real(key)) : std::nullopt;
  };
  BenchSpec bench{1, std::nullopt, target("min_copy_share"), target("min_chain_speedup"),
                  target("max_empty_ratio")};
  if (const Json* layers = json.find("layers")) bench.layers = layers->as_integer("layers");
  if (const Json* bytes = json.find("bytes")) bench.bytes = bytes->as_integer("bytes");
  if (bench.layers < 1 || bench.layers > 1000 || bench.bytes.value_or(1) < 1)
    json.fail("layers must be 1 to 1000, and bytes positive");
  return bench;
}

/// Reads a case's tensors and program, and runs the shape rules over them.
class CaseReader {
 public:
  explicit CaseReader(Case& result) : case_(result), body_(result.body) {}

  void read() {
    const Json* nodes = body_.find("nodes");
    if (nodes == nullptr) case_.nodes.push_back(parse_shorthand_node(body_));
    read_inputs();
    if (nodes == nullptr) {
      follow(case_.nodes.front(), body_, true);
    } else {
      read_nodes(*nodes);
    }
    if (const Json* expected = body_.find("expected")) {
      if (case_.expect == Expect::reject)
        expected->fail("a case that must be refused has no expected values");
      for (const auto& [name, json] : expected->as_object("expected")) {
        if (!json.is(Json::Kind::null)) read_expected(name, json);
      }
    }
  }

 private:
  void read_inputs() {
    if (body_.at("inputs").as_object("inputs").size() > max_nodes)
      body_.at("inputs").fail("a case may have at most 1000 inputs");
    for (const auto& [name, json] : body_.at("inputs").members()) {
      if (json.is(Json::Kind::null)) continue;
      json.allow_keys("a tensor", input_keys());
      case_.inputs.push_back(parse_tensor(name, json, case_.file.parent_path()));
      if (case_.inputs.back().memory == Memory::none &&
          (case_.expect != Expect::reject || body_.find("nodes") != nullptr)) {
        json.fail("memory none is only for a case of one node that must be refused");
      }
      unread_.insert(name);
    }
    if (!case_.inputs.empty()) case_.dtype = case_.inputs.front().spec.dtype;
    scope_ = case_.generate_inputs(0);
  }

  void read_nodes(const Json& nodes) {
    const Json::Members& entries = nodes.as_array("nodes");
    if (entries.empty() || entries.size() > max_nodes)
      nodes.fail(fmt::format("nodes must list 1 to {} nodes", max_nodes));
    if (const Json* attrs = body_.find("attrs")) attrs->fail("with nodes, attrs belong to each node");
    for (const Json::Member& entry : entries) {
      case_.nodes.push_back(parse_node(entry.value, case_.nodes.size()));
      if (std::ranges::count(case_.nodes, case_.nodes.back().label, &Node::label) > 1)
        entry.value.fail("two nodes have this name");
      follow(case_.nodes.back(), entry.value, case_.nodes.size() == entries.size());
    }
    if (!unread_.empty())
      body_.at("inputs").at(*unread_.begin()).fail(fmt::format("no node reads {}", *unread_.begin()));
    if (const Json* outputs = body_.find("outputs")) {
      for (const Json::Member& name : outputs->as_array("outputs"))
        written_spec(name.value.as_string("an output"), name.value);
    }
  }

  void follow(const Node& node, const Json& place, bool is_last) {
    for (const NodeInput& input : node.inputs) {
      if (!scope_.contains(input.tensor)) place.fail(unknown_name("tensor", input.tensor, names_in(scope_)));
      unread_.erase(input.tensor);
    }
    BoundCall bound;
    try {
      bound = bind_node(node, scope_);
    } catch (const std::invalid_argument& error) {
      place.fail(error.what());
    }
    const bool must_reject = is_last && case_.expect == Expect::reject;
    if (bound.rejection && !must_reject) {
      place.fail(fmt::format("{} refuses this call: {}. To test that refusal, add \"expect\": \"reject\"",
                             node.op, *bound.rejection));
    }
    if (must_reject && !bound.rejection)
      place.fail(fmt::format("the case expects a refusal, but {} accepts this call", node.op));
    if (node.op == case_.op) case_.dtype = bound.op->type_parameter(bound.call).value_or(case_.dtype);

    Tensors results;
    for (const auto& [name, spec] : bound.call.outputs) {
      if (spec.size() > max_tensor_elements) place.fail(name + " would be beyond the limit of 2^40 elements");
      results.emplace(name, Tensor{spec, nullptr});
    }
    publish(node, results, scope_);
    publish(node, results, written_);
  }

  const TensorSpec& written_spec(const std::string& name, const Json& place) const {
    if (!written_.contains(name)) place.fail(unknown_name("output", name, names_in(written_)));
    return written_.at(name);
  }

  void read_expected(const std::string& name, const Json& json) {
    json.allow_keys("expected values",
                    {"dtype", "shape", "fill", "values", "file", "key", "patches", "grade"});
    const TensorSpec& spec = written_spec(name, json);
    ExpectedValues expected{parse_tensor(name, json, case_.file.parent_path(), spec)};
    if (expected.tensor.spec != spec)
      json.fail(fmt::format("{} is {}{}", name, name_of(spec.dtype), to_text(spec.shape)));
    if (const Json* grade = json.find("grade")) {
      expected.grade =
          static_cast<Grade>(choice_of(*grade, "grade", {grade_names.begin(), grade_names.end()}));
    }
    case_.expected.push_back(std::move(expected));
  }

  Case& case_;
  const Json& body_;
  Tensors scope_;
  Tensors written_;
  std::set<std::string> unread_;
};

}  // namespace

bool Case::has_tag(std::string_view tag) const { return std::ranges::find(tags, tag) != tags.end(); }

Tensors Case::generate_inputs(std::uint64_t seed) const {
  Tensors tensors;
  for (const TensorDefinition& input : inputs) tensors.emplace(input.name, input.generate(key(seed)));
  return tensors;
}

const std::vector<std::string>& case_keys() {
  static const std::vector<std::string> keys{"name",    "op",     "description", "tags",  "attrs", "inputs",
                                             "outputs", "expect", "expected",    "nodes", "weak",  "bench"};
  return keys;
}

Case parse_case(const ExpandedCase& expanded, const std::filesystem::path& file) {
  const Json& body = expanded.body;
  Case result;
  result.id = expanded.id;
  result.op = operator_named(body.at("op")).signature().id;
  result.file = file;
  result.body = body;
  if (const Json* description = body.find("description"))
    result.description = description->as_string("description");
  if (const Json* tags = body.find("tags")) {
    for (const Json::Member& tag : tags->as_array("tags"))
      result.tags.push_back(tag.value.as_string("a tag"));
  }
  if (const Json* expect = body.find("expect")) {
    result.expect = static_cast<Expect>(choice_of(*expect, "expect", {"accept", "reject", "may_reject"}));
  }
  if (result.expect == Expect::reject && !result.has_tag("rejection")) result.tags.emplace_back("rejection");
  if (const Json* weak = body.find("weak"))
    result.weak_on_purpose = !weak->as_string("weak (the reason)").empty();
  if (const Json* bench = body.find("bench")) result.bench = parse_bench(*bench);
  CaseReader(result).read();
  return result;
}

}  // namespace conformance
