// What the bundled suite must cover. The options come from each operator's signature and from the suite's own
// calls, and a stress is read from a call's tensors, so a new option fails here until it has its cases.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tests/unit/support.hpp"

namespace conformance {
namespace {

using Names = std::set<std::string>;
using Calls = std::vector<std::pair<const Case*, ResolvedCall>>;

/// By operator, the valid calls that are a case by themselves.
const std::map<std::string, Calls>& bundled_calls() {
  static const std::vector<Case> cases = load_cases({CONFORMANCE_SOURCE_DIR "/cases"});
  static const std::map<std::string, Calls> by_operator = [] {
    std::map<std::string, Calls> calls;
    for (const Case& item : cases) {
      if (item.expect == Expect::reject || item.nodes.size() != 1 || item.steps != 1) continue;
      calls[item.op].emplace_back(&item, call_of(item));
    }
    return calls;
  }();
  return by_operator;
}

std::string phase_of(const Call& call) {
  const std::int64_t tokens = call.input("query").shape[1];
  if (tokens == call.input("total_sequence_length").integer_at(0)) return "a first prompt";
  return tokens == 1 ? "decode" : "a later prompt";
}

Names options_of(const ResolvedCall& resolved) {
  const Call& call = resolved.call;
  const Signature& signature = resolved.op->signature();
  Names options{"any call"};
  for (const InputParameter& input : signature.inputs) {
    if (input.optional) options.insert((call.has(input.name) ? "with " : "without ") + input.name);
  }
  for (const OutputParameter& output : signature.outputs) {
    if (output.optional) options.insert((call.wants(output.name) ? "with " : "without ") + output.name);
    if (call.shared.contains(output.name)) options.insert(output.name + " in place");
  }
  for (const AttributeParameter& attribute : signature.attributes) {
    const Attribute& value = call.attributes.at(attribute.name);
    if (const auto* text = std::get_if<std::string>(&value)) {
      options.insert(attribute.name + " " + *text);
    } else if (!attribute.required) {
      options.insert(attribute.name + (value == attribute.value ? " at its default" : " set"));
    }
  }
  if (resolved.op->features_used(call).contains(mixed_precision)) options.insert(mixed_precision);
  if (signature.id == "group_query_attention") options.insert(phase_of(call));
  if (signature.id.starts_with("rotary_embedding"))
    options.insert("rank " + std::to_string(call.input(signature.inputs.front().name).rank()));
  return options;
}

/// Those that its tags claim and its inputs bear out.
Names stresses_of(const Case& item, const Call& call) {
  Names shown;
  const bool needs_values = item.has_tag("extreme") || item.has_tag("non-finite");
  for (const auto& [name, tensor] : call.inputs) {
    for (const std::int64_t extent : tensor.shape) {
      if (extent > 256) shown.insert("long");
      if (extent > 32 && extent % 2 == 1) shown.insert("ragged");
    }
    if (!needs_values || tensor.size() > 1 << 16) continue;
    for (const double number : numbers_in(tensor)) {
      if (!std::isfinite(number)) shown.insert("non-finite");
      if (std::isfinite(number) && std::fabs(number) > (is_float(tensor.dtype) ? 1000 : 0x7FFFFFFF))
        shown.insert("extreme");
    }
  }
  std::erase_if(shown, [&](const std::string& stress) { return !item.has_tag(stress); });
  return shown;
}

Names missing_pairs(const Calls& calls) {
  Names missing;
  Names covered;
  for (const auto& [item, resolved] : calls) {
    if (item->expect != Expect::accept) continue;
    const bool has_floats = std::ranges::any_of(
        resolved.call.inputs, [](const auto& input) { return is_float(input.second.dtype); });
    const Names stresses = stresses_of(*item, resolved.call);
    for (const std::string& option : options_of(resolved)) {
      for (const std::string stress : {"long", "ragged", "extreme", "non-finite"}) {
        if (stress == "non-finite" && !has_floats) continue;
        (stresses.contains(stress) && item->size_tag().empty() ? covered : missing)
            .insert(fmt::format("{}, {}", option, stress));
      }
    }
  }
  std::erase_if(missing, [&](const std::string& pair) { return covered.contains(pair); });
  return missing;
}

TEST(Covering, EveryOptionMeetsEveryStress) {
  for (const auto& [op, calls] : bundled_calls()) {
    for (const std::string& pair : missing_pairs(calls)) ADD_FAILURE() << op << " has no case of: " << pair;
  }
}

TEST(Covering, AMissingPairIsNamed) {
  Calls calls = bundled_calls().at("linear_attention");
  std::erase_if(calls, [](const auto& entry) {
    return entry.first->has_tag("extreme") && entry.second.call.text("update_rule") == "gated";
  });
  EXPECT_EQ(missing_pairs(calls), Names{"update_rule gated, extreme"});
}

TEST(Covering, EveryOptionalParameterIsUsed) {
  // Their defaults are all that the contracts allow.
  const Names fixed{"ndim", "stash_type"};
  for (const std::string& op : operator_ids()) {
    Names seen;
    for (const auto& [item, resolved] : bundled_calls().at(op)) {
      for (const auto& [name, tensor] : resolved.call.inputs) seen.insert(name);
      for (const AttributeParameter& attribute : resolved.op->signature().attributes) {
        if (resolved.call.attributes.at(attribute.name) != attribute.value) seen.insert(attribute.name);
      }
    }
    const Signature& signature = find_operator(op)->signature();
    for (const InputParameter& input : signature.inputs)
      EXPECT_TRUE(seen.contains(input.name)) << op << " never gets " << input.name;
    for (const AttributeParameter& attribute : signature.attributes) {
      EXPECT_TRUE(seen.contains(attribute.name) || fixed.contains(attribute.name))
          << op << " never gets " << attribute.name;
    }
  }
}

TEST(Covering, EveryLargeTensorPasses32Bits) {
  // These have an element for each channel, head, sequence or token, or a fixed size.
  const Names small{"scale",        "gate",        "weight",      "bias",          "dt_bias",
                    "decay_scale",  "head_sink",   "router_bias", "seqlens_k",     "total_sequence_length",
                    "position_ids", "block_table", "cu_seqlens",  "state_indices", "beta"};
  for (const auto& [op, calls] : bundled_calls()) {
    std::map<std::string, std::int64_t> largest;
    for (const auto& [item, resolved] : calls) {
      const auto note = [&](const auto& tensors) {
        for (const auto& [name, tensor] : tensors) largest[name] = std::max(largest[name], tensor.size());
      };
      note(resolved.call.inputs);
      if (!op.starts_with("fold")) note(resolved.call.outputs);
    }
    for (const auto& [name, elements] : largest) {
      if (small.contains(name) || (op.starts_with("fold") && !name.ends_with("_cache"))) continue;
      EXPECT_GT(elements, std::int64_t{1} << 32) << op << ", " << name;
    }
  }
}

}  // namespace
}  // namespace conformance
