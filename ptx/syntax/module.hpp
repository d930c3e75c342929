// A PTX module as it is written, with its names resolved.
#pragma once

#include <array>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "ptx/syntax/type.hpp"

namespace conformance::ptx {

/// PTX or a fatbin that cannot be read.
struct ReadError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The parameters of a function that is no kernel count as local. `cluster` is the shared memory of any block
/// of the cluster.
enum class Space : std::uint8_t { generic, global, constant, shared, cluster, local, parameter };

/// How a name at the top of a module is known to others. Of several definitions, the highest counts.
enum class Linkage : std::uint8_t { internal, declared, weak, visible };

struct Variable {
  /// A place in the initial bytes that holds the address of a variable or function.
  struct Address {
    std::size_t at;
    std::string symbol;
    std::uint64_t offset;
  };

  std::string name;
  Space space = Space::global;
  /// None for dynamic shared memory.
  std::uint64_t bytes = 0;
  std::uint64_t alignment = 1;
  bool is_managed = false;
  Linkage linkage = Linkage::internal;
  /// Zeros follow.
  std::vector<std::byte> initial{};
  std::vector<Address> addresses{};
};

struct Operand {
  enum class Kind : std::uint8_t {
    integer,
    float32,
    float64,
    reg,
    variable,
    label,
    /// A function, a special register or the sink.
    name,
    /// In braces or parentheses, joined by a bar, or a tensor map and its coordinates.
    list
  };

  Kind kind = Kind::integer;
  bool is_negated = false;
  /// Among its function's registers or statements, or its module's variables.
  std::uint32_t index = 0;
  /// A number's bits, or the offset of an address.
  std::uint64_t value = 0;
  std::string name{};
  std::vector<Operand> items{};
};

/// In the source. The line is 0 without -lineinfo.
struct Place {
  std::uint32_t file = 0;
  std::uint32_t line = 0;
  auto operator<=>(const Place&) const = default;
};

struct Statement {
  std::optional<Operand> guard{};
  std::string opcode{};
  /// Empty too if they could not be read, which matters only if the statement is reached.
  std::vector<Operand> operands{};
  bool is_readable = true;
  /// Among the module's locations.
  std::uint32_t location = 0;
  std::uint32_t ptx_line = 0;
};

struct Function {
  std::string name;
  bool is_kernel = false;
  /// Places among the module's variables.
  std::vector<std::uint32_t> parameters{}, results{}, locals{};
  std::vector<Type> registers{};
  std::vector<Statement> statements{};
  /// From __launch_bounds__ and its like. Zero where there is none.
  std::uint64_t most_threads = 0;
  std::uint64_t required_threads = 0;
  std::uint64_t least_blocks = 0, most_registers = 0;
  /// In blocks.
  std::optional<std::array<std::uint32_t, 3>> cluster{};
  std::uint64_t most_cluster_blocks = 0;
  /// Whether a launch must give a cluster, if the kernel does not.
  bool needs_cluster = false;
  /// Whether a launch's grid counts clusters.
  bool counts_clusters = false;
  Linkage linkage = Linkage::internal;
};

struct Module {
  struct Location {
    Place place;
    /// The location that it was inlined at, which comes earlier. The first is no location.
    std::uint32_t caller;
  };

  int architecture = 0;
  /// Whether it is for that very GPU, as sm_90a is.
  bool is_specific = false;
  std::vector<Variable> variables;
  /// Only those with a body.
  std::map<std::string, Function, std::less<>> functions;
  std::map<std::uint32_t, std::string> files;
  std::vector<Location> locations{Location{}};

  /// Code that was inlined from the toolkit's headers or Triton's library counts as its caller's.
  Place place_of(const Statement& statement) const;
  bool is_library(std::uint32_t file) const;
  /// Such as "norm.cu:41", or "ptx:120" without -lineinfo.
  std::string line_of(const Statement& statement) const;
  /// Whether both come from one line, by way of the same calls.
  bool have_one_origin(const Statement& first, const Statement& second) const;
  /// Its line, for a sentence.
  std::string describe(const Statement& statement) const;

 private:
  /// Its place, and those of the calls by which it was inlined.
  std::vector<Place> origin_of(const Statement& statement) const;
  std::string line_of(Place place) const;
};

/// Throws ReadError.
Module parse_module(std::string_view text);

/// Of the toolkit, the system or Triton.
bool is_library_file(std::string_view path);
/// A C++ name without its parameters, or the symbol itself.
std::string readable_name(const std::string& symbol);

}  // namespace conformance::ptx
