// What the harness needs from a backend: guarded memory, one stream and graphs.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <conformance/memory_kind.hpp>

#include "device/runtime/detectors.hpp"
#include "device/runtime/random_fill.hpp"
#include "device/runtime/strided_copy.hpp"

namespace conformance {

/// Mapped memory with at least `guard_bytes` of unmapped addresses on either side.
struct Region {
  static constexpr std::size_t guard_bytes = std::size_t{2} << 20;
  std::byte* base = nullptr;
  std::size_t bytes = 0;
  Memory memory = Memory::device;
};

/// A stretch of memory and its contents, wanted or expected: a copy of `source`, or else `fill` repeated.
struct Span {
  std::byte* address;
  std::size_t bytes;
  const std::byte* source = nullptr;
  std::uint8_t fill = 0;
};

/// For each span of a comparison, the offset of the first byte that is not as expected.
using Offsets = std::vector<std::optional<std::size_t>>;

struct Differences {
  std::int64_t count = 0;
  std::int64_t first = std::numeric_limits<std::int64_t>::max();
};

struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// After one of these the runtime is unusable, and its process must be replaced.
struct DeviceFault : std::runtime_error {
  enum class Kind : std::uint8_t {
    illegal_address,
    misaligned,
    barrier,
    shared_memory,
    address_space,
    timeout,
    /// No fault of the kernel.
    not_interpreted,
    other
  };

  DeviceFault(Kind fault_kind, const std::string& message, std::optional<std::uintptr_t> fault_address = {})
      : std::runtime_error(message), kind(fault_kind), address(fault_address) {}

  Kind kind;
  std::optional<std::uintptr_t> address;
  /// Where that is, if the backend knows: in memory that the implementation has allocated, for one.
  std::string place;
};

/// The work given to `Runtime::capture` could not be captured. The runtime stays usable.
struct CaptureError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Graph {
 public:
  virtual ~Graph() = default;
  virtual std::size_t node_count() const = 0;
  /// Enqueues the graph on the runtime's stream.
  virtual void replay() = 0;
  /// The live allocations that its nodes point into, by numbers that are never used again. A backend on which
  /// freed memory faults need give none.
  virtual std::set<std::uint64_t> allocations() const { return {}; }
};

/// The conditions under which the next launches run, where a backend can choose them.
struct LaunchConditions {
  int schedule = 0;  ///< Below `Runtime::schedule_count()`.
  std::uint8_t shared_poison = 0xFF;
  bool shared_against_start = false;  ///< Which end of a shared array meets its guard page.
  // For a backend with detectors.
  bool is_thorough = false;  ///< Whether to follow global memory as closely as shared, which costs time.
  bool rounds_otherwise = false;
};

class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual std::string device_name() const = 0;
  virtual std::string version() const = 0;
  /// How many this process could have used.
  virtual int device_count() const { return 1; }
  /// Why it cannot run the plugin that has been loaded, if so.
  virtual std::string why_unfit() const { return {}; }

  /// All that the device has, used or not.
  virtual std::size_t memory_bytes() const = 0;
  /// The multiple of which a region's size is.
  virtual std::size_t granule(Memory memory) const = 0;
  virtual Region map(std::size_t bytes, Memory memory) = 0;
  virtual void unmap(const Region& region) noexcept = 0;

  /// Both are synchronous, are not ordered against the stream, and may be called from several threads.
  virtual void upload(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void download(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  /// For bytes that only later work on the stream reads, which spares the host a wait.
  virtual void upload_in_order(std::byte* to, std::span<const std::byte> bytes) {
    upload(to, bytes.data(), bytes.size());
  }

  /// Enqueues writes to spans that do not overlap.
  virtual void write(std::span<const Span> spans) = 0;
  /// The same, but a kernel that may start early does so well before these writes land.
  virtual void write_slowly(std::span<const Span> spans) { write(spans); }
  virtual bool starts_kernels_early() const { return false; }
  /// Enqueues copies that do not overlap.
  virtual void copy(std::span<const StridedCopy> copies) = 0;
  /// Follows the work on the stream, and waits for all streams.
  virtual Offsets compare(std::span<const Span> spans) = 0;

  // Work that the host does if the backend declines it. Both wait for the stream.
  virtual bool fill_at_random(std::byte* /*to*/, std::int64_t /*count*/, const RandomFill& /*fill*/,
                              std::uint64_t /*key*/) {
    return false;
  }
  /// The elements whose bits differ, unless both are NaN.
  virtual std::optional<Differences> count_differences(const std::byte* /*a*/, const std::byte* /*b*/,
                                                       DType /*dtype*/, std::int64_t /*count*/) {
    return std::nullopt;
  }

  /// Never the default stream, and not ordered against it.
  virtual void* stream() = 0;
  /// Waits for all streams.
  virtual void synchronize() = 0;
  /// Runs `enqueue` while the stream is stalled, and lets the default stream finish first. Returns false if
  /// the stall ended early, because `enqueue` waited for the stream or took longer than `patience`.
  virtual bool with_stalled_stream(const std::function<void()>& enqueue,
                                   std::chrono::microseconds patience) = 0;
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) = 0;

  /// Calls `look` as often as it can, from any thread, while `work` runs and the device writes to `region`.
  /// `look` must neither allocate nor throw. Returns false, having done nothing, if the backend cannot.
  virtual bool observe(const Region& region, const std::function<void()>& look,
                       const std::function<void()>& work) = 0;
  /// Makes sure that enqueued work gets done, without waiting for a GPU.
  virtual void let_run() {}

  /// Runs the host code of a call. A backend whose device memory the host could reach makes that a fault.
  virtual void run_without_access_to(std::span<const Region> /*regions*/,
                                     const std::function<void()>& host_code) {
    host_code();
  }

  /// The symbols of the kernels in a loaded plugin. From now on their launches are noted. Throws
  /// std::runtime_error if they cannot be.
  virtual std::set<std::string> watch_kernels(const std::string& /*plugin*/) { return {}; }
  /// Those launched since it was last asked, and maybe kernels of others.
  virtual std::set<std::string> take_launched_kernels() { return {}; }

  /// Starts to look out for a kernel that is launched neither by the harness nor from within a library whose
  /// path holds `ignored`. Throws std::runtime_error if launches cannot be seen.
  virtual void await_launch(const std::string& /*ignored*/) {}
  /// Whether one has come since then.
  virtual bool has_launched() { return false; }

  struct LaunchCounts {
    std::uint64_t own = 0, of_pytorch = 0, of_libraries = 0;
  };
  /// By who has launched them. It may count only from its first call on. Throws std::runtime_error.
  virtual LaunchCounts count_launches() { return {}; }

  virtual int schedule_count() const { return 1; }
  virtual void set_conditions(const LaunchConditions& /*conditions*/) {}
  /// Null unless it sees every instruction.
  virtual Detectors* detectors() { return nullptr; }
};

/// A backend that can also be timed.
class TimedRuntime : public Runtime {
 public:
  /// Device time of what `enqueue` puts on the stream.
  virtual double seconds_of(const std::function<void()>& enqueue) = 0;
  virtual std::size_t cache_bytes() const = 0;
  /// The yardsticks. Addresses and size are multiples of 16; `variant` is below `copy_variants`.
  virtual void enqueue_copy_kernel(std::byte* to, const std::byte* from, std::size_t bytes, int variant) = 0;
  virtual void enqueue_empty_kernel(bool early_start) = 0;
  static constexpr int copy_variants = 3;
};

/// There is no GPU to use. One that is there but cannot be used is an ordinary error. ctest skips a test
/// whose output starts with this message.
struct NoGpu : std::runtime_error {
  explicit NoGpu(const std::string& cause) : std::runtime_error("no usable CUDA device: " + cause) {}
};

}  // namespace conformance
