#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace conformance::ptx {

/// Thrown, it ends the launch.
struct Finding : std::runtime_error {
  enum class Kind : std::uint8_t {
    illegal_address,
    misaligned,
    shared_memory,
    address_space,
    barrier,
    race,
    unwritten,
    /// Also whatever PTX leaves undefined.
    trap,
    assertion,
    launch_limit,
    /// A call that the runtime's documents make an error, or undefined.
    misuse,
    timeout,
    /// No fault of the kernel: the interpreter cannot run it.
    unsupported,
  };

  Finding(Kind own_kind, const std::string& message, std::optional<std::uint64_t> own_address = {},
          std::vector<std::string> own_lines = {})
      : std::runtime_error(message), kind(own_kind), address(own_address), lines(std::move(own_lines)) {}

  Kind kind;
  /// In global memory.
  std::optional<std::uint64_t> address;
  /// Such as "norm.cu:41". Findings of one kind at the same lines are one.
  std::vector<std::string> lines;
  /// Such as "4 bytes past the end of Y". The device fills it in when it fails.
  std::string place;
};

/// As the reports name it.
const char* check_for(Finding::Kind kind);

/// Those after which the work goes on.
class Findings {
 public:
  struct Tally {
    Finding first;
    std::uint64_t count = 0;
  };

  /// `first` and `second` stand for its lines, so that `make` is called only for a new pair.
  void add(Finding::Kind kind, const void* first, const void* second, const std::function<Finding()>& make);
  void add(const Tally& tally);
  bool is_empty() const;
  /// Those since the last time, in their order.
  std::vector<Tally> take();

 private:
  std::size_t place_of(Finding finding);

  mutable std::mutex mutex_;
  std::vector<Tally> tallies_;
  std::map<std::tuple<Finding::Kind, const void*, const void*>, std::size_t> places_;
};

}  // namespace conformance::ptx
