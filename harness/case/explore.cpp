#include "harness/case/explore.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "harness/case/node_parser.hpp"
#include "harness/case/resolved_call.hpp"
#include "harness/support/usage_error.hpp"

namespace conformance {
namespace {

std::string random_contents(Dice& dice, DType dtype) {
  if (!is_float(dtype)) return dice.one_in(3) ? R"("fill": {"uniform": ["min", "max"]})" : uniform_in(0, 9);
  const char* const special =
      R"(0, -0.0, "nan", "inf", "-inf", "max", "-max", "min_normal", "-min_subnormal")";
  switch (dice.between(0, 19)) {
    case 0:
      return R"("fill": {"log_uniform": [1e-40, 1e38], "sign": "both"})";
    case 1:
      return R"("fill": {"log_uniform": [1e-6, 1e4], "sign": "both"})";
    case 2:
      return fmt::format(R"("fill": {{"choice": [{}, 1, -1, 0.5, 3]}})", special);
    case 3:
      return fmt::format(
          R"("fill": {{"segments": [{{"width": {}, "fill": {{"normal": [0, 1]}}}}, {{"width": 1, "fill": {{"choice": [{}]}}}}]}})",
          dice.extent(500), special);
    case 4:
      return fmt::format(R"("fill": {{"constant": {}}})", dice.pick({"0", "1", "-0.3", "0.1"}));
    case 5:
      return R"("fill": {"uniform": [-120, 120]})";
    case 6:
      return R"("fill": {"choice": [-2, -1, 0, 0.5, 1, 2]})";
    default:
      return fmt::format(R"("fill": {{"normal": [0, {}]}})", dice.pick({0.1, 1.0, 1.0, 3.0}));
  }
}

/// One small change, which the contract may or may not accept.
void perturb(Draft& draft, Dice& dice) {
  if (!draft.attributes.empty() && dice.one_in(3)) {
    Attribute& value =
        std::next(draft.attributes.begin(), dice.between(0, std::ssize(draft.attributes) - 1))->second;
    if (auto* integer = std::get_if<std::int64_t>(&value)) {
      *integer = dice.pick<std::int64_t>({*integer - 1, *integer + 1, 0, -*integer});
    }
    if (auto* real = std::get_if<double>(&value)) *real = dice.pick({0.0, -*real, 1e30});
    if (auto* text = std::get_if<std::string>(&value)) *text += "s";
    return;
  }
  if (draft.inputs.empty()) return;
  const auto input = std::next(draft.inputs.begin(), dice.between(0, std::ssize(draft.inputs) - 1));
  Shape& shape = input->second.shape;
  const std::int64_t kind = dice.between(shape.empty() ? 4 : 0, 6);
  const auto axis = shape.begin() + dice.between(0, std::ssize(shape) - 1);
  if (kind < 3) {
    *axis = dice.pick<std::int64_t>({*axis + 1, std::max<std::int64_t>(*axis - 1, 0), 0, 1, 2 * *axis});
  }
  if (kind == 3) shape.erase(axis);
  if (kind == 4) shape.insert(shape.begin() + dice.between(0, std::ssize(shape)), 1);
  if (kind == 5) {
    input->second.dtype = dice.pick({DType::float32, DType::float16, DType::int32, DType::int64});
  }
  if (kind == 6) draft.inputs.erase(input);
}

/// Without its closing brace.
std::string case_text(const Signature& signature, const Draft& draft, Dice& dice) {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  inputs.reserve(draft.inputs.size());
  for (const auto& [name, input] : draft.inputs) {
    inputs.push_back(fmt::format(
        R"({}: {{"dtype": "{}", "shape": {}, {}}})", in_quotes(name), name_of(input.dtype),
        to_text(input.shape), input.contents.empty() ? random_contents(dice, input.dtype) : input.contents));
  }
  for (const OutputParameter& output : signature.outputs) {
    if (output.optional && std::ranges::count(draft.optional_outputs, output.name) == 0) continue;
    const auto alias = draft.aliases.find(output.name);
    outputs.push_back(in_quotes(output.name) +
                      (alias == draft.aliases.end()
                           ? ": {}"
                           : fmt::format(R"(: {{"alias": {}}})", in_quotes(alias->second))));
  }
  return fmt::format(
      R"({{"op": {}, "tags": ["explored"], "weak": "It is drawn at random.", "attrs": {}, "inputs": {{{}}}, "outputs": {{{}}})",
      in_quotes(signature.id), attributes_json(draft.attributes).dump(), fmt::join(inputs, ", "),
      fmt::join(outputs, ", "));
}

/// With dice of their own, so that a case that gets none is the same as for an implementation that has none.
void add_features(const Operator& op, const Exploration& exploration, std::uint64_t key, Draft& draft) {
  const auto declared = exploration.features.find(op.signature().id);
  Dice dice(key);
  if (declared == exploration.features.end() || dice.one_in(2)) return;
  for (const std::string& feature : declared->second) {
    if (dice.one_in(2)) op.draw_feature(feature, draft, dice);
  }
}

std::uint64_t key_of(const std::string& id, int attempt, std::uint64_t seed) {
  return fill_key(seed, attempt == 0 ? id : fmt::format("{} {}", id, attempt));
}

Case draw_case(const Operator& op, const std::string& id, int round, const Exploration& exploration) {
  const std::uint64_t seed = exploration.seed;
  Dice dice(key_of(id, round, seed));
  std::string problem;
  for (int attempt = 0; attempt < 100; ++attempt) {
    Draft draft = op.draw(dice);
    add_features(op, exploration, fill_key(key_of(id, round, seed), std::to_string(attempt)), draft);
    if (dice.one_in(4) && !exploration.valid_only) perturb(draft, dice);
    const std::string text = case_text(op.signature(), draft, dice);
    for (const char* ending : {"}", R"(, "expect": "reject"})"}) {
      try {
        Case item = parse_case({id, parse_json(text + ending)}, {});
        // The loader judged values of seed 0, and validity can depend on them.
        const ResolvedCall resolved = resolve_node(item.nodes.front(), item.generate_inputs(seed));
        check_expectation(resolved, item.expect == Expect::reject);
        if (resolved.rejection && exploration.valid_only) break;
        if (!resolved.rejection) check_addresses(resolved);
        // A change of type has made it one that only an implementation with that feature accepts.
        if (item.expect == Expect::accept && op.features_used(resolved.call).contains(mixed_precision) &&
            !exploration.features.contains(item.op))
          continue;
        // Broadcasting can make a huge output of small inputs.
        if (std::ranges::all_of(resolved.call.outputs,
                                [](const auto& output) { return output.second.size() <= 1 << 20; })) {
          return item;
        }
      } catch (const InputError& error) {
        problem = error.what();
      } catch (const InvalidCase& error) {
        problem = error.what();
      }
    }
  }
  throw UsageError(fmt::format("{} draws no usable case: {}", op.signature().id, problem));
}

}  // namespace

std::vector<Case> explore(std::vector<std::string> operators, const Selection& selection, std::int64_t count,
                          const Exploration& exploration) {
  std::erase_if(operators, [&](const std::string& op) {
    const auto names = [&](const std::string& pattern) {
      return fnmatch(pattern.substr(0, pattern.find('/')).c_str(), op.c_str(), 0) == 0;
    };
    return (!selection.patterns.empty() && std::ranges::none_of(selection.patterns, names)) ||
           std::ranges::count(selection.excluded_patterns, op) > 0;
  });
  if (operators.empty()) {
    throw UsageError(
        "no case selected: with --explore, --case starts with an operator of the implementation");
  }
  std::vector<Case> cases;
  for (std::int64_t k = 0; k < std::ssize(operators); ++k) {
    const Operator& op = *find_operator(operators[static_cast<std::size_t>(k)]);
    for (std::int64_t number = 0; number * std::ssize(operators) + k < count; ++number) {
      cases.push_back(draw_case(op, fmt::format("{}/explore_{}", op.signature().id, number), 0, exploration));
    }
  }
  return cases;
}

Case draw_again(const Case& item, int attempt, const Exploration& exploration) {
  return draw_case(*find_operator(item.op), item.id, attempt, exploration);
}

std::optional<Case> draw_like(const Case& item, int attempt, const std::vector<Case>& models,
                              const Exploration& exploration) {
  std::vector<const Case*> suitable;
  for (const Case& model : models) {
    if (model.op == item.op && model.obstacle.empty() && model.expect == Expect::accept &&
        model.body.find("nodes") == nullptr && model.expected.empty() && model.size_tag().empty() &&
        !model.has_tag("pedantic"))
      suitable.push_back(&model);
  }
  if (suitable.empty()) return std::nullopt;
  Dice dice(key_of(item.id, attempt, exploration.seed));
  Case drawn = *suitable[static_cast<std::size_t>(dice.between(0, std::ssize(suitable) - 1))];
  Json::Members members = drawn.body.members();
  std::erase_if(members, [](const Json::Member& member) { return member.key == "weak"; });
  members.push_back({"weak", item.body.at("weak")});
  // Fills depend on the id.
  return parse_case({item.id, Json::container(Json::Kind::object, std::move(members), 0)}, drawn.file);
}

std::int64_t explored_number(const std::string& id) { return std::stoll(id.substr(id.rfind('_') + 1)); }

}  // namespace conformance
