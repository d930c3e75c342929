// What a backend that sees every instruction can tell, beyond the faults that end a launch.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace conformance {

struct WatchedTensor {
  std::string name;
  std::byte* start;
  std::size_t bytes;
  bool is_unwritten;
  /// Whether what is stored there may come from unwritten memory.
  bool is_scratch;
};

/// Its results may be right this time, and wrong the next.
struct Hazard {
  enum class Kind : std::uint8_t { race, unwritten };

  Kind kind;
  std::string message;
};

/// By file and line.
using LinesReached = std::map<std::pair<std::string, std::int64_t>, bool>;

class Detectors {
 public:
  virtual ~Detectors() = default;

  /// `threads` are the host's.
  virtual void set_limits(int threads, std::chrono::duration<double> launch_time) = 0;
  /// Until they are forgotten, the tensors in a region are all that kernels can reach of it.
  virtual void watch(const WatchedTensor& tensor) = 0;
  virtual void forget_tensors() = 0;

  // Each tells what is new since it was last asked.
  virtual bool take_launches() = 0;
  virtual std::vector<Hazard> take_hazards() = 0;
  /// Whether a kernel has run whose results a GPU may round otherwise.
  virtual bool take_open_results() = 0;
  /// Of the kernels that have been launched.
  virtual LinesReached take_lines() = 0;
};

}  // namespace conformance
