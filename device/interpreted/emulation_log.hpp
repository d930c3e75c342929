// How conformance-emulate and the library in the program that it runs tell each other things.
#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <string>

namespace conformance::emulation_log {

// Variables of the environment.
/// A file to which every process appends its records.
inline constexpr const char* file = "CONFORMANCE_EMULATE_LOG";
inline constexpr const char* timeout = "CONFORMANCE_EMULATE_TIMEOUT";
/// If it is set, races in global memory are not looked for.
inline constexpr const char* threads = "CONFORMANCE_EMULATE_THREADS";

struct Record {
  /// After a fault, no more of the program's work runs.
  enum Kind : char { launch = 'L', finding = 'F', fault = 'E', left_out = 'U' };

  Kind kind;
  /// A kernel, or such as "race/norm.cu:12+norm.cu:15". Records of one kind and name are counted together.
  std::string name;
  std::string message{};
  std::uint64_t count = 1;

  std::string encoded() const {
    return static_cast<char>(kind) + name + '\0' + message + '\0' + std::to_string(count) + '\0';
  }
  static std::optional<Record> read_from(std::istream& input) {
    Record record{static_cast<Kind>(input.get()), {}};
    std::getline(std::getline(input, record.name, '\0'), record.message, '\0') >> record.count;
    return input.ignore() ? std::optional(record) : std::nullopt;
  }
};

}  // namespace conformance::emulation_log
