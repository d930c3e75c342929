// Builds Json values from nlohmann's events, since its own tree keeps neither lines nor duplicate keys.
#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>

#include "harness/json/json.hpp"
#include "harness/json/lenient_text.hpp"
#include "harness/support/names.hpp"

namespace conformance {
namespace {

struct Position {
  int line = 1;
  int token_line = 1;  ///< The parser reads one character past a number, which may be a newline.
};

class CountingIterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  CountingIterator(const char* at, Position* position) : at_(at), position_(position) {}
  reference operator*() const { return *at_; }
  bool operator==(const CountingIterator& other) const { return at_ == other.at_; }
  CountingIterator& operator++() {
    // The parser would take it for the end, and drop the rest of the file.
    if (*at_ == '\0') throw InputError(position_->line, "the file holds a NUL byte; save it as UTF-8 text");
    if (*at_ == '\n' || (*at_ == '\r' && at_[1] != '\n')) ++position_->line;
    if (*at_ != '\n' && *at_ != '\r' && *at_ != ' ' && *at_ != '\t') position_->token_line = position_->line;
    ++at_;
    return *this;
  }

 private:
  const char* at_;
  Position* position_;
};

class TreeBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit TreeBuilder(const Position& position) : position_(position) {}
  const Json& root() const { return root_; }

  bool null() override { return add(Json(line())); }
  bool boolean(bool value) override { return add(Json::boolean(value, line())); }
  bool number_integer(std::int64_t value) override { return add(Json::integer(value, line())); }
  bool number_unsigned(std::uint64_t value) override {
    return std::in_range<std::int64_t>(value) ? number_integer(static_cast<std::int64_t>(value))
                                              : number_float(static_cast<double>(value), {});
  }
  bool number_float(double value, const std::string& /*text*/) override {
    return add(Json::real(value, line()));
  }
  bool string(std::string& value) override { return add(Json::string(value, line())); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Json::Kind::object); }
  bool start_array(std::size_t /*size*/) override { return open(Json::Kind::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& key) override {
    const auto [first, is_new] = open_.back().key_lines.emplace(key, line());
    if (!is_new) {
      throw InputError(line(), fmt::format("duplicate key \"{}\", first used on line {}", abbreviated(key),
                                           first->second));
    }
    open_.back().key = key;
    return true;
  }

  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view cause = error.what();
    for (const std::string_view marker : {"] ", " - "}) {
      if (const std::size_t at = cause.find(marker); at != std::string_view::npos) {
        cause.remove_prefix(at + marker.size());
      }
    }
    throw InputError(line(), "not valid JSON: " + abbreviated(cause));
  }

 private:
  struct Container {
    Json::Kind kind;
    int line;
    Json::Members members{};
    std::string key{};
    std::map<std::string, int> key_lines{};
  };

  int line() const { return position_.token_line; }

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().members.push_back({open_.back().key, std::move(value)});
    }
    return true;
  }

  bool open(Json::Kind kind) {
    if (std::ssize(open_) == max_json_depth) {
      throw InputError(line(), fmt::format("nested more than {} levels deep", max_json_depth));
    }
    open_.push_back({kind, line()});
    return true;
  }

  bool close() {
    Container done = std::move(open_.back());
    open_.pop_back();
    return add(Json::container(done.kind, std::move(done.members), done.line));
  }

  const Position& position_;
  std::vector<Container> open_;
  Json root_;
};

}  // namespace

Json parse_json(std::string_view text) {
  const std::string parsable = to_parsable_json(text);
  Position position;
  TreeBuilder builder(position);
  nlohmann::json::sax_parse(CountingIterator(parsable.data(), &position),
                            CountingIterator(parsable.data() + parsable.size(), &position), &builder,
                            nlohmann::json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return builder.root();
}

}  // namespace conformance
