// The one GPU that this library presents.
#pragma once

#include <list>
#include <mutex>

#include "device/emulator/late_stores.hpp"
#include "ptx/device/emulation.hpp"
#include "ptx/device/program.hpp"
#include "ptx/device/status.hpp"
#include "ptx/device/streams.hpp"
#include "ptx/machine/state.hpp"

namespace conformance::ptx {

/// What a handle of a kernel stands for.
struct Entry {
  Program* program;
  std::string symbol;
  /// Set by a program that wants more than the default.
  std::optional<std::uint64_t> most_dynamic_shared{};
  bool was_launched = false;
};

class Device {
 public:
  /// Never destroyed, since a program's own destructors may call CUDA.
  static Device& instance();

  /// Such as 80: that of its programs' PTX, within what the interpreter knows.
  int architecture() const;
  std::uint64_t most_shared_bytes() const { return (architecture() >= 90 ? 227 : 163) << 10; }

  /// After this, no work runs, and calls of the runtime fail.
  void fail(const Finding& finding);
  void throw_if_failed() const;
  std::string describe(const Finding& finding) const;
  /// From now on the host faults in these, except while the device works. Returns those that it did before.
  std::span<const Region> close_to_host(std::span<const Region> regions);

  std::recursive_mutex mutex;
  GlobalMemory memory;
  Heap heap{memory};
  Streams streams{[this](const Step& step) { run(step); }};
  std::list<Program> programs;
  std::list<Entry> entries;
  /// By a kernel's host function, or by the entry's own address.
  std::map<const void*, Entry*> handles;
  Settings settings;
  Rounding rounding = Rounding::plain;
  emulator::LateStores late_stores;
  /// Whether a value from unwritten memory may be stored in what cudaMalloc gives.
  bool allocations_are_scratch = true;
  std::uint64_t launches = 0;
  /// Whether a kernel has run whose PTX leaves some results open.
  bool has_met_open_results = false;

  std::optional<Finding> failure;
  std::function<void(const Finding&)> on_failure = [](const Finding&) {};
  /// For a launch that CUDA would refuse. The program is told too, and may mend it.
  std::function<void(const Finding&)> on_refusal = [](const Finding&) {};
  std::function<void()> on_first_launch = [] {};

 private:
  Device();
  void run(const Step& step);
  void catch_host_accesses();

  std::span<const Region> closed_;
};

}  // namespace conformance::ptx
