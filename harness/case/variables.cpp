#include "harness/case/variables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>

#include "harness/support/names.hpp"

namespace conformance {
namespace {

bool is_path_character(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) != 0 || c == '_' || c == '.' || byte >= 0x80;
}

/// Integer + - * / and brackets over numbers and references. A division must be exact.
class Expression {
 public:
  Expression(const Json& source, Variables& variables)
      : source_(source), variables_(variables), rest_(source.as_string("an expression")) {}

  std::int64_t evaluate() {
    if (rest_.size() > 200) fail("it is longer than 200 characters");
    const std::int64_t value = sum();
    if (!rest_.empty()) fail(fmt::format("\"{}\" is not expected", rest_));
    return value;
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    source_.fail(fmt::format("cannot evaluate {}: {}", abbreviated(source_.dump()), cause));
  }
  void fail_if_overflowed(bool overflowed) const {
    if (overflowed) fail("it overflows int64");
  }

  bool take(char c) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    const bool found = rest_.starts_with(c);
    if (found) rest_.remove_prefix(1);
    return found;
  }

  std::int64_t sum() {
    for (std::int64_t value = product();;) {
      if (take('+')) {
        fail_if_overflowed(__builtin_add_overflow(value, product(), &value));
      } else if (take('-')) {
        fail_if_overflowed(__builtin_sub_overflow(value, product(), &value));
      } else {
        return value;
      }
    }
  }

  std::int64_t product() {
    for (std::int64_t value = operand();;) {
      if (take('*')) {
        fail_if_overflowed(__builtin_mul_overflow(value, operand(), &value));
      } else if (take('/')) {
        const std::int64_t divisor = operand();
        if (divisor <= 0 || value % divisor != 0) {
          fail(fmt::format("{} / {} is not an exact division by a positive number", value, divisor));
        }
        value /= divisor;
      } else {
        return value;
      }
    }
  }

  std::int64_t operand() {
    std::int64_t value = 0;
    if (take('-')) {
      fail_if_overflowed(__builtin_sub_overflow(0, operand(), &value));
    } else if (take('(')) {
      value = sum();
      if (!take(')')) fail("a closing bracket is missing");
    } else if (take('$')) {
      const std::string path(rest_.begin(), std::ranges::find_if_not(rest_, is_path_character));
      rest_.remove_prefix(path.size());
      value = variables_.value_of(path, source_).as_integer("$" + path + " in arithmetic");
    } else {
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
      if (error != std::errc()) fail("a whole number or $name is missing");
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    }
    return value;
  }

  const Json& source_;
  Variables& variables_;
  std::string_view rest_;
};

}  // namespace

Json within_case_limit(Json value) {
  if (value.weight() > max_case_weight) {
    value.fail(
        fmt::format("a case may hold at most {} values; keep large tensors in .safetensors or .npy files",
                    max_case_weight));
  }
  return value;
}

Json Variables::substitute(const Json& value) {
  if (!value.has_references()) return value;
  if (value.is(Json::Kind::string)) {
    const std::string& text = value.as_string("a reference");
    if (text.starts_with("$$")) return Json::string(text.substr(1), value.line());
    if (text.starts_with('$') && std::all_of(text.begin() + 1, text.end(), is_path_character)) {
      return value_of(text.substr(1), value);
    }
    const bool arithmetic = text.find_first_not_of("0123456789+-*/() ") == text.find('$');
    return arithmetic ? Json::integer(Expression(value, *this).evaluate(), value.line()) : value;
  }
  Json::Members members = value.members();
  for (Json::Member& member : members) member.value = substitute(member.value);
  Json result = within_case_limit(Json::container(value.kind(), std::move(members), value.line()));
  if (result.depth() > max_json_depth / 2) value.fail("references nest too deeply");
  return result;
}

Json Variables::value_of(const std::string& path, const Json& place) {
  if (const std::size_t dot = path.rfind('.'); dot != std::string::npos) {
    if (path.size() > 200) place.fail("a reference may have at most 200 characters");
    const Json record = value_of(path.substr(0, dot), place);
    std::vector<std::string> fields;
    for (const Json::Member& member : record.as_object("$" + path.substr(0, dot))) {
      if (member.key == path.substr(dot + 1)) return member.value;
      fields.push_back(member.key);
    }
    place.fail(unknown_name("field of $" + path.substr(0, dot), path.substr(dot + 1), fields));
  }
  if (const auto known = values_.find(path); known != values_.end()) return known->second;

  const auto definition = definitions_.find(path);
  if (definition == definitions_.end()) {
    std::vector<std::string> names;
    names.reserve(definitions_.size());
    for (const auto& [name, value] : definitions_) names.push_back("$" + name);
    place.fail(unknown_name("variable", "$" + path, names));
  }
  if (!in_progress_.insert(path).second) place.fail(fmt::format("${} is defined in terms of itself", path));
  if (in_progress_.size() > 16) place.fail("references nest too deeply");
  Json value = substitute(definition->second);
  in_progress_.erase(path);
  values_.emplace(path, value);
  return value;
}

}  // namespace conformance
