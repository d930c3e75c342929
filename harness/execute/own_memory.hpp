// Guarded memory for the tensors that a Python implementation allocates itself.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <set>

#include "harness/execute/device_memory.hpp"
#include "harness/execute/run_conditions.hpp"

namespace conformance {

class OwnMemory {
 public:
  /// Stands for all of them in `RunConditions::only`.
  static constexpr const char* name = "the tensors that it allocates";
  /// None is reused within a call, so only so much is guarded.
  static constexpr std::size_t most_buffers = 256;
  static constexpr std::size_t most_bytes = std::size_t{2} << 30;

  OwnMemory(Runtime& runtime, DeviceMemory& memory, bool exact_allocations);
  OwnMemory(const OwnMemory&) = delete;
  OwnMemory& operator=(const OwnMemory&) = delete;
  ~OwnMemory();

  /// Null in a process that has none.
  static OwnMemory* instance();

  /// Gives back what was freed, and enqueues new canaries around the rest. Earlier work must be done.
  void begin_run(const RunConditions& conditions);
  /// Only during `call` is anything allocated. Returns whether a request had to be declined.
  bool serve(const std::function<void()>& call);

  /// Poisoned memory, or null if the library must allocate it.
  std::byte* allocate(std::size_t bytes, const std::string& description);
  /// Empty for any other address.
  std::optional<std::size_t> bytes_at(const void* address);
  /// Returns false for any other address. The buffer is still inspected after the run.
  bool release(const void* address);

  const std::list<GuardedBuffer>& buffers() const { return buffers_; }

 private:
  Runtime& runtime_;
  DeviceMemory& memory_;
  bool exact_allocations_;
  std::recursive_mutex mutex_;
  std::list<GuardedBuffer> buffers_;
  std::set<const void*> released_;
  Placement placement_ = Placement::padded;
  Poison poison_ = Poison::nan;
  bool serving_ = false;
  bool declined_ = false;
};

}  // namespace conformance
