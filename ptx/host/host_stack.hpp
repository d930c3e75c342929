// Where in the program's own code something happens.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace conformance::ptx {

/// While it lasts, the present stacks have the line that Python is at. Make it before taking the device's
/// lock.
class ScriptPlace {
 public:
  /// Writes such as "test_norm at test_norm.py:41".
  using Locator = void (*)(char* text, std::size_t room);
  static void set_locator(Locator locate);
  /// Such as "test_norm.py:41".
  static std::string line();

  ScriptPlace();
  ScriptPlace(const ScriptPlace&) = delete;
  ScriptPlace& operator=(const ScriptPlace&) = delete;
  ~ScriptPlace();
};

class HostStack {
 public:
  /// One object for each distinct stack, which lasts. Call it under the device's lock.
  static const HostStack* here();
  /// For a function that nvcc has made, and that bears a kernel's name.
  static void pass_over(const std::string& symbol);

  struct Description {
    /// The function of CUDA or its libraries that the program has called, and the file that has it.
    std::string callee, library;
    /// The file that called this library first, which may be a library itself.
    std::string nearest_file;
    /// Such as "main at norm.cu:41", and "norm.cu:41". Without -g, the second is the function's name.
    std::string text, line;
  };
  Description describe() const;

  auto operator<=>(const HostStack&) const = default;

 private:
  std::array<std::uintptr_t, 32> frames_{};
  std::string script_;
};

}  // namespace conformance::ptx
