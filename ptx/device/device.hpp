// The one GPU that this library presents.
#pragma once

#include <list>
#include <mutex>

#include "device/emulator/late_stores.hpp"
#include "ptx/detectors/furthest_accesses.hpp"
#include "ptx/device/architecture.hpp"
#include "ptx/device/host_watch.hpp"
#include "ptx/device/program.hpp"
#include "ptx/device/status.hpp"
#include "ptx/device/streams.hpp"
#include "ptx/machine/state.hpp"
#include "ptx/memory/uploads.hpp"

namespace conformance::ptx {

/// What a handle of a kernel stands for.
struct Entry {
  Program* program;
  std::string symbol;
  /// Set by a program that wants more than the default.
  std::optional<std::uint64_t> most_dynamic_shared{};
  bool allows_large_clusters = false;
  bool was_launched = false;
};

class Device {
 public:
  /// Never destroyed, since a program's own destructors may call CUDA.
  static Device& instance();

  /// The chosen one, or else that of its programs' PTX, or with none the newest. What Python has found stays,
  /// since it compiles for that.
  Architecture architecture() const;

  /// After this, no work runs, and calls of the runtime fail.
  void fail(const Finding& finding);
  void throw_if_failed() const;
  /// Once the program has been told of a failure: lets later work run, if `forgives_faults`.
  void forgive();
  std::string describe(const Finding& finding) const;
  /// From now on the host faults in these, except while the device works. Returns those that it did before.
  std::span<const Region> close_to_host(std::span<const Region> regions);

  /// Null unless the program's own code is watched.
  const HostStack* caller() const { return host_watch ? HostStack::here() : nullptr; }
  /// Null while races between streams are not looked for.
  StreamRaces* stream_races() { return settings.finds_global_races ? &stream_races_ : nullptr; }
  /// From now on, as under conformance-emulate.
  void watch_host();
  /// Of the task that is running.
  const HostStack* origin() const { return origin_; }
  void free(const void* address);

  std::recursive_mutex mutex;
  Findings findings;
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
  std::optional<HostWatch> host_watch;
  bool is_in_callback = false;
  std::uint64_t launches = 0, operators_of_pytorch = 0, calls_of_libraries = 0;
  /// Set while only some blocks of each launch run.
  std::optional<FurthestAccesses> furthest_accesses;
  /// Likewise.
  std::optional<Uploads> uploads;
  /// Whether a kernel with atomics has run, or one whose blocks affect each other in another way.
  bool have_blocks_communicated = false;
  /// Whether a kernel has run whose PTX leaves some results open.
  bool has_met_open_results = false;

  bool serves_python = false;
  /// Of PyTorch's tensors: now, and at most.
  std::array<std::uint64_t, 2> tensor_bytes{};
  /// So that the later tests of a suite still run.
  bool forgives_faults = false;
  /// The last such fault.
  std::string forgiven;
  Status forgiven_status = Status::success;

  std::optional<Finding> failure;
  std::function<void(const Finding&)> on_failure = [](const Finding&) {};
  /// For a call that CUDA would refuse. The program is told too, and may mend it.
  std::function<void(const Finding&)> on_refusal = [](const Finding&) {};
  std::function<void(const Kernel&)> on_launch = [](const Kernel&) {};
  /// When the program's own code is about to go on.
  std::function<void()> on_return = [] {};

 private:
  Device();
  void run(const Step& step);
  void call_back(const Step& step);
  void catch_host_accesses();

  mutable std::optional<Architecture> told_to_python_;
  std::span<const Region> closed_;
  StreamRaces stream_races_{findings};
  const HostStack* origin_ = nullptr;
};

}  // namespace conformance::ptx
