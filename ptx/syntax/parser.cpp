#include <fmt/core.h>

#include <charconv>
#include <span>
#include <tuple>

#include "ptx/syntax/declaration.hpp"

namespace conformance::ptx {
namespace {

template <class T>
using ByName = std::map<std::string, T, std::less<>>;
constexpr std::uint64_t most_32_bits = 0xFFFFFFFF;

struct Scope {
  /// Such as %r<9>. Each becomes a register when it is first used.
  struct Range {
    Type type;
    std::uint64_t count;
  };

  ByName<Operand> names{};
  ByName<Range> ranges{};
  /// A label, or a list of the names of some.
  ByName<Operand> labels{};
  std::size_t first_statement = 0;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Module parse() && {
    while (!lexer_.peek().empty()) parse_top_level();
    if (module_.architecture == 0) lexer_.fail("there is no .target");
    return std::move(module_);
  }

 private:
  void parse_top_level() {
    if (!lexer_.at_directive()) lexer_.fail(fmt::format("expected a directive, not '{:.40}'", lexer_.peek()));
    const Linkage linkage = parse_linkage();
    const std::size_t first_variable = module_.variables.size();
    if (parse_common_directive()) {
      for (Variable& variable : std::span(module_.variables).subspan(first_variable))
        variable.linkage = linkage;
      return;
    }
    const std::string_view word = lexer_.next();
    if (word == ".version") {
      lexer_.next();
    } else if (word == ".target") {
      do {
        const std::string_view name = lexer_.name();
        if (!name.starts_with("sm_")) continue;
        std::from_chars(name.data() + 3, name.data() + name.size(), module_.architecture);
        module_.is_specific = name.ends_with('a');
      } while (lexer_.take(","));
    } else if (word == ".address_size") {
      if (lexer_.count(64) != 64) lexer_.fail("only addresses of 64 bits are supported");
    } else if (word == ".entry" || word == ".func") {
      parse_function(word == ".entry", linkage);
    } else if (word == ".section") {
      lexer_.skip_past("}");
    } else if (word == ".alias") {
      lexer_.skip_past(";");
    } else {
      lexer_.fail(fmt::format("unknown directive {:.40}", word));
    }
  }

  Linkage parse_linkage() {
    if (lexer_.take(".weak") || lexer_.take(".common")) return Linkage::weak;
    return lexer_.take(".extern")    ? Linkage::declared
           : lexer_.take(".visible") ? Linkage::visible
                                     : Linkage::internal;
  }

  /// Those that may stand inside a function or outside.
  bool parse_common_directive() {
    if (lexer_.take(".file")) {
      std::string& path = module_.files[static_cast<std::uint32_t>(lexer_.count(most_32_bits))];
      while (lexer_.peek().size() >= 2 && lexer_.peek().starts_with('"')) {
        const std::string_view quoted = lexer_.next();
        path += std::string(path.empty() ? "" : "/") += quoted.substr(1, quoted.size() - 2);
      }
      while (lexer_.take(",")) lexer_.number();
      return true;
    }
    if (lexer_.take(".pragma")) {
      lexer_.skip_past(";");
      return true;
    }
    for (const auto& [word, space] : {std::pair{".global", Space::global},
                                      {".const", Space::constant},
                                      {".shared", Space::shared},
                                      {".local", Space::local},
                                      {".param", Space::local}}) {
      if ((space == Space::local && scopes_.size() == 1) || !lexer_.take(word)) continue;
      for (Variable& variable : parse_variables(lexer_, space, false)) declare(std::move(variable));
      lexer_.expect(";");
      return true;
    }
    return false;
  }

  std::uint32_t declare(Variable variable) {
    const auto index = static_cast<std::uint32_t>(module_.variables.size());
    scopes_.back().names[variable.name] = {.kind = Operand::Kind::variable, .index = index};
    if (variable.space == Space::local) function_.locals.push_back(index);
    module_.variables.push_back(std::move(variable));
    return index;
  }

  std::vector<std::uint32_t> parse_parameters() {
    std::vector<std::uint32_t> parameters;
    if (!lexer_.take("(") || lexer_.take(")")) return parameters;
    do {
      lexer_.expect(".param");
      parameters.push_back(declare(
          parse_variables(lexer_, function_.is_kernel ? Space::parameter : Space::local, true).front()));
    } while (lexer_.take(","));
    lexer_.expect(")");
    return parameters;
  }

  /// Such as .maxntid.
  void parse_limit() {
    const std::string_view word = lexer_.next();
    std::array<std::uint32_t, 3> numbers{1, 1, 1};
    for (std::size_t i = 0; i < numbers.size() && (i == 0 ? lexer_.at_number() : lexer_.take(",")); ++i)
      numbers[i] = static_cast<std::uint32_t>(lexer_.count(1 << 20));
    const std::uint64_t product = std::uint64_t{numbers[0]} * numbers[1] * numbers[2];
    if (word == ".maxntid") function_.most_threads = product;
    if (word == ".reqntid") function_.required_threads = product;
    if (word == ".minnctapersm") function_.least_blocks = product;
    if (word == ".maxnreg") function_.most_registers = product;
    if (word == ".reqnctapercluster") function_.cluster = numbers;
    if (word == ".maxclusterrank") function_.most_cluster_blocks = product;
    function_.needs_cluster |= word == ".explicitcluster";
    function_.counts_clusters |= word == ".blocksareclusters";
  }

  void parse_function(bool is_kernel, Linkage linkage) {
    function_ = {.name = {}, .is_kernel = is_kernel, .linkage = linkage};
    location_ = 0;
    scopes_.emplace_back();
    function_.results = parse_parameters();
    function_.name = lexer_.name();
    function_.parameters = parse_parameters();
    while (lexer_.at_directive()) {
      if (!parse_common_directive()) parse_limit();
    }
    if (!lexer_.take(";")) {
      lexer_.expect("{");
      parse_body();
      module_.functions.insert_or_assign(std::string(function_.name), std::move(function_));
    }
    scopes_.resize(1);
  }

  void parse_body() {
    while (scopes_.size() > 1) {
      if (lexer_.take("{")) {
        if (scopes_.size() > 64) lexer_.fail("blocks are nested too deeply");
        scopes_.push_back({.first_statement = function_.statements.size()});
      } else if (lexer_.take("}")) {
        close_scope();
      } else if (lexer_.take(".loc")) {
        parse_location();
      } else if (lexer_.take(".reg")) {
        parse_registers();
      } else if (!lexer_.take(";") && !(lexer_.at_directive() && parse_common_directive())) {
        parse_statement();
      }
    }
  }

  void close_scope() {
    const Scope& scope = scopes_.back();
    const auto resolve = [&](Operand& operand) {
      const auto found =
          operand.kind == Operand::Kind::name ? scope.labels.find(operand.name) : scope.labels.end();
      if (found != scope.labels.end()) operand = found->second;
    };
    for (std::size_t i = scope.first_statement; i < function_.statements.size() && !scope.labels.empty();
         ++i) {
      for (Operand& operand : function_.statements[i].operands) {
        resolve(operand);
        for (Operand& item : operand.items) resolve(item);
      }
    }
    scopes_.pop_back();
  }

  void parse_location() {
    const auto position = [&] {
      Position read{};
      for (std::uint32_t& number : read) number = static_cast<std::uint32_t>(lexer_.count(most_32_bits));
      return read;
    };
    const Position own = position();
    // The compiler marks code that it has merged with line 0. The line before it says more.
    if (own[1] == 0 && lexer_.peek() != ",") return;
    std::uint32_t caller = 0;
    while (lexer_.take(",")) {
      if (lexer_.take("function_name")) {
        lexer_.name();
        if (lexer_.take("+")) lexer_.number();
        continue;
      }
      lexer_.expect("inlined_at");
      const Position at = position();
      caller = latest_at_.contains(at) ? latest_at_[at] : add_location(at, 0);
    }
    location_ = add_location(own, caller);
  }

  using Position = std::array<std::uint32_t, 3>;
  std::uint32_t add_location(const Position& position, std::uint32_t caller) {
    module_.locations.push_back({{position[0], position[1]}, caller});
    return latest_at_[position] = static_cast<std::uint32_t>(module_.locations.size() - 1);
  }

  Operand new_register(Type type) {
    function_.registers.push_back(type);
    return {.kind = Operand::Kind::reg, .index = static_cast<std::uint32_t>(function_.registers.size() - 1)};
  }

  void parse_registers() {
    const std::optional<Type> type =
        lexer_.at_directive() ? type_named(lexer_.next().substr(1)) : std::nullopt;
    // Vector registers stay undeclared, so that only a statement that uses one fails.
    if (!type) return lexer_.skip_past(";");
    do {
      const std::string name(lexer_.name());
      if (lexer_.take("<")) {
        scopes_.back().ranges[name] = {*type, lexer_.count(most_32_bits)};
        lexer_.expect(">");
      } else {
        scopes_.back().names[name] = new_register(*type);
      }
    } while (lexer_.take(","));
    lexer_.expect(";");
  }

  Operand look_up(std::string_view name) {
    const std::size_t stem = name.find_last_not_of("0123456789") + 1;
    std::uint64_t number = ~std::uint64_t{0};
    std::from_chars(name.data() + stem, name.data() + name.size(), number);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->names.find(name); found != scope->names.end()) return found->second;
      const auto range = scope->ranges.find(name.substr(0, stem));
      if (range != scope->ranges.end() && number < range->second.count)
        return scope->names[std::string(name)] = new_register(range->second.type);
    }
    return {.kind = Operand::Kind::name, .name = std::string(name)};
  }

  Operand parse_scalar() {
    const bool is_negated = lexer_.take("!");
    Operand operand = lexer_.at_number()       ? lexer_.number()
                      : lexer_.take("WARP_SZ") ? Operand{.value = 32}
                                               : look_up(lexer_.name());
    const bool is_real = operand.kind == Operand::Kind::float32 || operand.kind == Operand::Kind::float64;
    if (is_negated && is_real) lexer_.fail("a float is negated");
    if (is_negated && operand.kind == Operand::Kind::integer) {
      operand.value = operand.value == 0 ? 1 : 0;
    } else {
      operand.is_negated = is_negated;
    }
    while (lexer_.take("+") || lexer_.peek() == "-") {
      const Operand term = lexer_.number();
      if (is_real || term.kind != Operand::Kind::integer) lexer_.fail("a sum of floats is not understood");
      operand.value += term.value;
    }
    return operand;
  }

  void parse_items(Operand& list, std::string_view close) {
    for (bool more = lexer_.peek() != close; more; more = lexer_.take(","))
      list.items.push_back(parse_scalar());
    lexer_.expect(close);
  }

  Operand parse_operand() {
    Operand list{.kind = Operand::Kind::list};
    for (const auto& [open, close] : {std::pair{"{", "}"}, {"(", ")"}}) {
      if (!lexer_.take(open)) continue;
      parse_items(list, close);
      return list;
    }
    const bool is_address = lexer_.take("[");
    Operand first = parse_scalar();
    if (is_address && lexer_.take(",")) {
      list.items.push_back(std::move(first));
      lexer_.expect("{");
      parse_items(list, "}");
      lexer_.expect("]");
      return list;
    }
    if (is_address) lexer_.expect("]");
    if (!lexer_.take("|")) return first;
    list.items = {std::move(first), parse_scalar()};
    return list;
  }

  void parse_label(std::string_view name) {
    Operand& label = scopes_.back().labels[std::string(name)];
    label = {.kind = Operand::Kind::label, .index = static_cast<std::uint32_t>(function_.statements.size())};
    if (lexer_.take(".callprototype") || lexer_.take(".calltargets")) return lexer_.skip_past(";");
    if (!lexer_.take(".branchtargets")) return;
    label.kind = Operand::Kind::list;
    do {
      label.items.push_back({.kind = Operand::Kind::name, .name = std::string(lexer_.name())});
    } while (lexer_.take(","));
  }

  void parse_statement() {
    Statement statement{.location = location_, .ptx_line = lexer_.line()};
    if (lexer_.take("@")) statement.guard = parse_scalar();
    statement.opcode = lexer_.name();
    if (lexer_.take(":")) return parse_label(statement.opcode);
    while (lexer_.at_directive()) statement.opcode += lexer_.next();
    try {
      for (bool more = lexer_.peek() != ";"; more; more = lexer_.take(","))
        statement.operands.push_back(parse_operand());
      lexer_.expect(";");
    } catch (const ReadError&) {
      statement.operands.clear();
      statement.is_readable = false;
      lexer_.skip_past(";");
    }
    function_.statements.push_back(std::move(statement));
  }

  Lexer lexer_;
  Module module_;
  Function function_;
  std::vector<Scope> scopes_{1};
  std::uint32_t location_ = 0;
  std::map<Position, std::uint32_t> latest_at_;
};

}  // namespace

Module parse_module(std::string_view text) { return Parser(text).parse(); }

}  // namespace conformance::ptx
