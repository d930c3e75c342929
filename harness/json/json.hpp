// A JSON value that knows its line, for error messages. Copies are cheap: containers share their children.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace conformance {

/// A fault in an input file. Whoever opened the file adds its name.
struct InputError : std::runtime_error {
  InputError(int at_line, const std::string& cause) : std::runtime_error(cause), line(at_line) {}
  int line;
};

class Json {
 public:
  enum class Kind : std::uint8_t { null, boolean, integer, real, string, array, object };
  struct Member;
  /// An array's members have empty keys.
  using Members = std::vector<Member>;

  explicit Json(int line = 0) : line_(line) {}
  static Json boolean(bool value, int line);
  static Json integer(std::int64_t value, int line);
  static Json real(double value, int line);
  static Json string(std::string value, int line);
  static Json container(Kind kind, Members members, int line);

  Kind kind() const { return kind_; }
  int line() const { return line_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_number() const { return is(Kind::integer) || is(Kind::real); }
  /// Whether any string in it holds a `$`.
  bool has_references() const { return has_references_; }
  /// How many values it holds, itself included, with long strings counting as several.
  std::size_t weight() const { return weight_; }
  int depth() const { return depth_; }

  // These throw InputError for a value of another kind. `what` names the value for the user.
  bool as_bool(std::string_view what) const;
  /// Also takes a whole number written as 4.0 or 1e3.
  std::int64_t as_integer(std::string_view what) const;
  /// Also takes "nan", "inf" and their usual spellings.
  double as_real(std::string_view what) const;
  const std::string& as_string(std::string_view what) const;
  /// The position of a string among `names`. Throws for any other, and names the nearest.
  std::size_t as_choice(std::string_view what, const std::vector<std::string>& names) const;
  const Members& as_array(std::string_view what) const;
  const Members& as_object(std::string_view what) const;
  /// Of an array or an object; empty for any other value.
  const Members& members() const;

  /// Null when the key is absent or its value is null.
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;
  /// Throws for any other key, and names the nearest allowed one.
  void allow_keys(std::string_view what, const std::vector<std::string>& keys) const;

  [[noreturn]] void fail(const std::string& cause) const { throw InputError(line_, cause); }
  /// Strict JSON on one line.
  std::string dump() const;

 private:
  [[noreturn]] void fail_kind(std::string_view what, const char* wanted) const;

  Kind kind_ = Kind::null;
  bool has_references_ = false;
  int line_;
  int depth_ = 0;
  std::size_t weight_ = 1;
  std::int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<const std::string> text_;
  std::shared_ptr<const Members> members_;
};

struct Json::Member {
  std::string key;
  Json value;
};

inline constexpr int max_json_depth = 64;

/// As a JSON string.
std::string in_quotes(std::string_view text);

/// Reads JSON as people save it: with a byte-order mark, comments, trailing commas, NaN and Infinity.
Json parse_json(std::string_view text);

}  // namespace conformance
