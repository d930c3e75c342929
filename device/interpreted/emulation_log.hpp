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
inline constexpr const char* threads = "CONFORMANCE_EMULATE_THREADS";
/// If it is set, races in global memory are not looked for.
inline constexpr const char* fast = "CONFORMANCE_EMULATE_FAST";
/// If there are any: their file, and this program, whose option --unwaived applies them.
inline constexpr const char* known_failures = "CONFORMANCE_EMULATE_KNOWN_FAILURES";
inline constexpr const char* program = "CONFORMANCE_EMULATE_PROGRAM";
/// In a later run of the program: the number of the configuration that Triton's autotuner is to take.
inline constexpr const char* configuration = "CONFORMANCE_EMULATE_CONFIGURATION";
/// The test that is running. python/conformance/virtual_gpu/ uses all of these too.
inline constexpr const char* test = "CONFORMANCE_EMULATE_TEST";

struct Record {
  /// After a fault, no more of the program's work runs.
  enum Kind : char {
    launch = 'L',
    finding = 'F',
    fault = 'E',
    left_out = 'U',
    /// Its name is a file, and its message has numbers of lines, which are negative for those not reached.
    lines = 'S',
    /// A configuration of a kernel that was tuned outside any test. Its message is its number, from 0.
    offer = 'C',
    /// Its message is "passed", "failed" or "skipped".
    test_end = 'T'
  };

  Kind kind;
  /// A kernel, or such as "race/norm.cu:12+norm.cu:15". Records of one kind and name are counted together.
  std::string name;
  std::string message{};
  std::uint64_t count = 1;
  /// During which it happened.
  std::string test{};

  std::string encoded() const {
    return static_cast<char>(kind) + name + '\0' + message + '\0' + test + '\0' + std::to_string(count) +
           '\0';
  }
  static std::optional<Record> read_from(std::istream& input) {
    Record record{static_cast<Kind>(input.get()), {}};
    for (std::string* const text : {&record.name, &record.message, &record.test})
      std::getline(input, *text, '\0');
    input >> record.count;
    return input.ignore() ? std::optional(record) : std::nullopt;
  }
};

}  // namespace conformance::emulation_log
