#include "harness/case/expand.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "harness/case/case.hpp"
#include "harness/case/variables.hpp"
#include "harness/support/names.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

constexpr std::size_t max_file_weight = 20'000'000;

bool is_one_of(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::ranges::find(keys, key) != keys.end();
}

/// `over`'s members replace `base`'s in place, through `combine` where both have the key.
template <class Combine>
Json merged(const Json& base, const Json& over, Combine combine) {
  if (!base.is(Json::Kind::object) || !over.is(Json::Kind::object)) return over;
  Json::Members members = base.members();
  std::map<std::string, std::size_t> positions;
  for (const Json::Member& member : members) positions.emplace(member.key, positions.size());
  for (const Json::Member& member : over.members()) {
    if (const auto found = positions.find(member.key); found != positions.end()) {
      members[found->second].value = combine(member.key, members[found->second].value, member.value);
    } else {
      members.push_back(member);
    }
  }
  return Json::container(Json::Kind::object, std::move(members), over.line());
}

Json overridden(const Json& base, const Json& over) {
  return merged(base, over, [](const std::string&, const Json&, const Json& value) { return value; });
}

Json merged_tensor(const std::string& /*name*/, const Json& base, const Json& over) {
  const auto is_content = [](const Json::Member& member) {
    return is_one_of(member.key, {"fill", "values", "file"});
  };
  if (!base.is(Json::Kind::object) || std::ranges::none_of(over.members(), is_content)) {
    return overridden(base, over);
  }
  Json::Members kept = base.members();
  std::erase_if(kept, is_content);
  return overridden(Json::container(Json::Kind::object, std::move(kept), base.line()), over);
}

Json merged_case(const Json& base, const Json& over) {
  return merged(base, over, [](const std::string& key, const Json& below, const Json& above) {
    if (key == "inputs") return merged(below, above, merged_tensor);
    return is_one_of(key, {"attrs", "let", "matrix"}) ? overridden(below, above) : above;
  });
}

std::string label_of(const Json& value) {
  if (value.is(Json::Kind::string)) return value.as_string("a matrix value");
  if (value.is(Json::Kind::real)) return number_text(value.as_real("a matrix value"));
  if (value.is(Json::Kind::object)) {
    value.fail("objects in a matrix need names: write the axis as {\"name\": {...}, ...}");
  }
  if (!value.is(Json::Kind::array)) return value.dump();
  std::string label;
  for (const Json::Member& item : value.members()) label += (label.empty() ? "" : "x") + label_of(item.value);
  return label.empty() ? "scalar" : label;
}

/// The axes that are in force: a case removes one of the defaults by setting it to null.
Json::Members axes_of(const Json& entry) {
  const Json* matrix = entry.find("matrix");
  if (matrix == nullptr) return {};
  Json::Members axes = matrix->as_object("matrix");
  std::erase_if(axes, [](const Json::Member& axis) { return axis.value.is(Json::Kind::null); });
  std::size_t count = 1;
  for (const auto& [name, values] : axes) {
    if (values.members().empty()) {
      values.fail(fmt::format("the matrix axis \"{}\" must list at least one value", name));
    }
    count *= values.members().size();
    if (count > max_matrix_cases) {
      matrix->fail(fmt::format("a matrix may expand to at most {} cases", max_matrix_cases));
    }
  }
  return axes;
}

Json substituted(const Json& entry, Variables& variables) {
  Json::Members members;
  members.reserve(entry.members().size());
  for (const auto& [key, value] : entry.members()) {
    if (is_one_of(key, {"matrix", "let"})) continue;
    members.push_back({key, is_one_of(key, {"name", "description"}) ? value : variables.substitute(value)});
  }
  return within_case_limit(Json::container(Json::Kind::object, std::move(members), entry.line()));
}

/// An axis of named values can be given one of its names.
void override_axes(Json::Members& axes, const Overrides& overrides) {
  for (auto& [name, values] : axes) {
    const auto given = overrides.find(name);
    if (given == overrides.end()) continue;
    const std::string label = given->second.is(Json::Kind::object) ? "given" : label_of(given->second);
    const Json* named = values.is(Json::Kind::object) ? values.find(label) : nullptr;
    values = Json::container(Json::Kind::object, {{label, named != nullptr ? *named : given->second}},
                             values.line());
  }
}

class Expansion {
 public:
  explicit Expansion(const Overrides& overrides) : overrides_(overrides) {}

  std::vector<ExpandedCase> cases;

  /// `own` is the entry as written, and `entry` has the defaults merged in.
  void add(const Json& own, const Json& entry) {
    const std::string& name = entry.at("name").as_string("name");
    if (name.empty()) entry.at("name").fail("name is empty");
    Json::Members axes = axes_of(entry);
    override_axes(axes, overrides_);
    const Json* constants = entry.find("let");
    std::set<std::string> unused;
    if (const Json* own_constants = own.find("let")) {
      for (const Json::Member& constant : own_constants->as_object("let")) unused.insert(constant.key);
    }

    std::vector<std::size_t> choice(axes.size());
    do {
      Variables variables;
      if (constants != nullptr) {
        for (const auto& [key, value] : constants->as_object("let")) variables.define(key, value);
      }
      for (const auto& [key, value] : overrides_) variables.define(key, value);
      std::string labels;
      for (std::size_t i = 0; i < axes.size(); ++i) {
        const auto& [key, value] = axes[i].value.members()[choice[i]];
        variables.define(axes[i].key, value);
        labels += (i == 0 ? "/" : ",") + axes[i].key + "=" +
                  (axes[i].value.is(Json::Kind::object) ? key : label_of(value));
      }
      ExpandedCase expanded = substituted_with_overrides(entry, variables);
      const Json& body = expanded.body;
      std::erase_if(unused, [&](const std::string& key) { return variables.was_used(key); });
      std::string id = fmt::format("{}/{}{}", body.at("op").as_string("op"), name, labels);
      if (id.size() > 1000 || id.find('\0') != std::string::npos) {
        entry.fail("a case id may have at most 1000 bytes, and no NUL");
      }
      weight_ += body.weight() + (constants != nullptr ? constants->weight() : 0);
      if (weight_ > max_file_weight || cases.size() == max_file_cases) {
        entry.fail(fmt::format("a file may expand to at most {} cases and {} values", max_file_cases,
                               max_file_weight));
      }
      expanded.id = std::move(id);
      cases.push_back(std::move(expanded));
    } while (advance(choice, axes));
    // A misspelt override would otherwise leave the default in force.
    if (!unused.empty() && overrides_.empty()) {
      own.at("let").fail(fmt::format("let defines \"{}\", which the case never uses", *unused.begin()));
    }
  }

 private:
  ExpandedCase substituted_with_overrides(const Json& entry, Variables& variables) const {
    ExpandedCase expanded{"", entry};
    try {
      expanded.body = substituted(entry, variables);
    } catch (const InputError& error) {
      if (overrides_.empty()) throw;
      expanded.obstacle = error.what();
    }
    for (const auto& [name, value] : overrides_) {
      if (variables.was_used(name)) expanded.overridden.insert(name);
    }
    return expanded;
  }

  static bool advance(std::vector<std::size_t>& choice, const Json::Members& axes) {
    for (std::size_t i = axes.size(); i-- > 0;) {
      if (++choice[i] < axes[i].value.members().size()) return true;
      choice[i] = 0;
    }
    return false;
  }

  const Overrides& overrides_;
  std::size_t weight_ = 0;
};

}  // namespace

std::vector<ExpandedCase> expand_case_file(const Json& file, const Overrides& overrides) {
  file.as_object("a case file");
  if (const Json* format = file.find("format");
      format != nullptr && format->as_integer("format") != case_format) {
    format->fail(fmt::format("format {} is not known to this release, which reads format {}", format->dump(),
                             case_format));
  }
  file.allow_keys("a case file", {"$schema", "format", "op", "description", "defaults", "cases"});
  file.at("format");
  std::vector<std::string> keys = case_keys();
  keys.insert(keys.end(), {"matrix", "let"});

  Json::Members inherited;
  if (const Json* op = file.find("op")) inherited.push_back({"op", *op});
  Json defaults = Json::container(Json::Kind::object, inherited, file.line());
  if (const Json* given = file.find("defaults")) {
    given->allow_keys("defaults", keys);
    defaults = merged_case(defaults, *given);
  }

  Expansion expansion(overrides);
  if (file.at("cases").as_array("cases").empty()) file.at("cases").fail("cases is empty");
  for (const Json::Member& entry : file.at("cases").members()) {
    entry.value.allow_keys("a case", keys);
    expansion.add(entry.value, merged_case(defaults, entry.value));
  }
  return std::move(expansion.cases);
}

}  // namespace conformance
