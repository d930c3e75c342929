#include "harness/json/json.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "harness/support/names.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {

std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    if (static_cast<unsigned char>(c) < 0x20) {
      result += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result + '"';
}

Json Json::boolean(bool value, int line) {
  Json json = integer(value ? 1 : 0, line);
  json.kind_ = Kind::boolean;
  return json;
}

Json Json::integer(std::int64_t value, int line) {
  Json json = real(static_cast<double>(value), line);
  json.kind_ = Kind::integer;
  json.integer_ = value;
  return json;
}

Json Json::real(double value, int line) {
  Json json(line);
  json.kind_ = Kind::real;
  json.real_ = value;
  return json;
}

Json Json::string(std::string value, int line) {
  Json json(line);
  json.kind_ = Kind::string;
  json.has_references_ = value.find('$') != std::string::npos;
  json.weight_ += value.size() / 32;
  json.text_ = std::make_shared<const std::string>(std::move(value));
  return json;
}

Json Json::container(Kind kind, Members members, int line) {
  Json json(line);
  json.kind_ = kind;
  json.depth_ = 1;
  for (const Member& member : members) {
    json.has_references_ = json.has_references_ || member.value.has_references_;
    json.weight_ += member.value.weight_ + member.key.size() / 32;
    json.depth_ = std::max(json.depth_, member.value.depth_ + 1);
  }
  json.members_ = std::make_shared<const Members>(std::move(members));
  return json;
}

void Json::fail_kind(std::string_view what, const char* wanted) const {
  const std::string found = is(Kind::array) ? "a list" : is(Kind::object) ? "an object" : abbreviated(dump());
  fail(fmt::format("{} must be {}, not {}", what, wanted, found));
}

bool Json::as_bool(std::string_view what) const {
  if (!is(Kind::boolean)) fail_kind(what, "true or false");
  return integer_ != 0;
}

std::int64_t Json::as_integer(std::string_view what) const {
  if (is(Kind::integer)) return integer_;
  if (!is(Kind::real) || real_ != std::floor(real_)) fail_kind(what, "a whole number");
  // Beyond this a float no longer says which integer was meant.
  if (std::fabs(real_) > 0x1p53) {
    fail_kind(what, "a whole number in the range of int64, written without a point or exponent");
  }
  return static_cast<std::int64_t>(real_);
}

double Json::as_real(std::string_view what) const {
  if (is_number()) return real_;
  if (is(Kind::string)) {
    const std::string word = lower_case(*text_);
    const std::string_view bare =
        std::string_view(word).substr(word.starts_with('-') || word.starts_with('+') ? 1 : 0);
    const double sign = word.starts_with('-') ? -1 : 1;
    if (bare == "nan") return std::numeric_limits<double>::quiet_NaN();
    if (bare == "inf" || bare == "infinity") return sign * std::numeric_limits<double>::infinity();
    if (bare == "0" || bare == "0.0") return sign * 0.0;
  }
  fail_kind(what, "a number");
}

const std::string& Json::as_string(std::string_view what) const {
  if (!is(Kind::string)) fail_kind(what, "a string");
  return *text_;
}

std::size_t Json::as_choice(std::string_view what, const std::vector<std::string>& names) const {
  const auto found = std::ranges::find(names, as_string(what));
  if (found == names.end()) fail(unknown_name(what, *text_, names));
  return static_cast<std::size_t>(found - names.begin());
}

const Json::Members& Json::as_array(std::string_view what) const {
  if (!is(Kind::array)) fail_kind(what, "a list");
  return *members_;
}

const Json::Members& Json::as_object(std::string_view what) const {
  if (!is(Kind::object)) fail_kind(what, "an object");
  return *members_;
}

const Json::Members& Json::members() const {
  static const Members none;
  return members_ ? *members_ : none;
}

const Json* Json::find(std::string_view key) const {
  if (!is(Kind::object)) return nullptr;
  const auto found = std::ranges::find(*members_, key, &Member::key);
  return found == members_->end() || found->value.is(Kind::null) ? nullptr : &found->value;
}

const Json& Json::at(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) fail(fmt::format("\"{}\" is missing", key));
  return *value;
}

void Json::allow_keys(std::string_view what, const std::vector<std::string>& keys) const {
  for (const Member& member : as_object(what)) {
    if (std::ranges::find(keys, member.key) == keys.end()) {
      member.value.fail(unknown_name(fmt::format("key in {}", what), member.key, keys));
    }
  }
}

std::string Json::dump() const {
  if (is(Kind::null)) return "null";
  if (is(Kind::boolean)) return integer_ != 0 ? "true" : "false";
  if (is(Kind::integer)) return std::to_string(integer_);
  if (is(Kind::string)) return in_quotes(*text_);
  if (is(Kind::real)) {
    const std::string text = number_text(real_);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
  }
  std::string text;
  for (const Member& member : *members_) {
    if (!text.empty()) text += ',';
    if (is(Kind::object)) text += in_quotes(member.key) + ':';
    text += member.value.dump();
  }
  return is(Kind::object) ? '{' + text + '}' : '[' + text + ']';
}

}  // namespace conformance
