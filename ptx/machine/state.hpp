// What a launch, a block and a warp hold while they run.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <functional>

#include "ptx/machine/async_work.hpp"
#include "ptx/machine/copy_queue.hpp"
#include "ptx/machine/finding.hpp"
#include "ptx/machine/kernel.hpp"
#include "ptx/machine/mbarrier.hpp"
#include "ptx/machine/watcher.hpp"
#include "ptx/memory/global_memory.hpp"

namespace conformance::ptx {

struct Dim3 {
  std::uint32_t x = 1, y = 1, z = 1;

  std::uint64_t count() const { return std::uint64_t{x} * y * z; }
  /// The index of the element with this number.
  Dim3 at(std::uint64_t number) const {
    return {static_cast<std::uint32_t>(number % x), static_cast<std::uint32_t>(number / x % y),
            static_cast<std::uint32_t>(number / x / y)};
  }
  std::uint64_t number_of(Dim3 index) const { return index.x + x * (index.y + std::uint64_t{y} * index.z); }
  bool operator==(const Dim3&) const = default;
};

struct Settings {
  unsigned multiprocessors = 1;
  int schedule = 0;
  std::byte shared_poison{0xFF};
  bool finds_global_races = true;
  /// Of the host.
  int threads = 1;
  /// If set, only so many blocks run at either end of each of the grid's axes.
  std::optional<Dim3> blocks_at_each_end{};
  /// Zero for no limit.
  std::chrono::duration<double> patience{0};
};

/// What `malloc` and `free` in device code use.
class KernelHeap {
 public:
  virtual ~KernelHeap() = default;
  /// Zero if there is no room. `alignment` may be zero. `origin` is such as "list.cu:41".
  virtual std::uint64_t allocate(std::uint64_t bytes, std::uint64_t alignment, const std::string& origin) = 0;
  /// Null unless one of its live allocations starts there.
  virtual Area* starting_at(std::uint64_t address) = 0;
  virtual void free(Area& area) = 0;
};

struct Launch {
  const Kernel& kernel;
  GlobalMemory& memory;
  const Settings& settings;
  Findings& findings;
  Dim3 grid, block;
  /// In blocks, if the launch or the kernel gives one.
  std::optional<Dim3> given_cluster;
  std::uint64_t dynamic_shared_bytes = 0;
  Area parameters{};
  /// The address of what the blocks of a cooperative launch meet at.
  std::uint64_t grid_workspace = 0;
  /// Set while the stores of the kernel before it are withheld. It makes them land.
  std::function<void()> await_predecessor{};
  /// Is called once for each core.
  std::function<void(Watchers&)> add_watchers{};
  KernelHeap* heap = nullptr;
  /// Whether it has done anything but read and write memory, such as print.
  bool has_side_effects = false;

  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
  /// On several cores: the first cluster that has failed. Those after it are to stop.
  const std::atomic<std::uint64_t>* first_failed = nullptr;

  /// The same launch, with other settings and findings.
  Launch with(const Settings& own_settings, Findings& own_findings) const {
    return {kernel,
            memory,
            own_settings,
            own_findings,
            grid,
            block,
            given_cluster,
            dynamic_shared_bytes,
            parameters,
            grid_workspace,
            await_predecessor,
            add_watchers,
            heap,
            has_side_effects,
            started};
  }
  Dim3 cluster() const { return given_cluster.value_or(Dim3{}); }
  Dim3 clusters() const { return {grid.x / cluster().x, grid.y / cluster().y, grid.z / cluster().z}; }
};

struct Block;
struct Cluster;

/// Lanes that are at one instruction.
struct Path {
  /// With `turn` they poll memory, and with `phase` an mbarrier. `others` follows an attempt that has failed.
  enum class Wait : std::uint8_t { nothing, lanes, barrier, predecessor, turn, phase, others };
  std::uint32_t next;
  Mask lanes;
  Wait wait = Wait::nothing;
};

struct Call {
  const Routine* caller;
  /// The calling instruction.
  std::uint32_t site;
  std::uint32_t stack_base;
  /// The callee's registers in both frames, if it was running already.
  std::vector<std::uint64_t> saved;
};

struct Thread {
  const Routine* routine = nullptr;
  std::uint32_t stack_base = 0;
  std::vector<Call> calls{};
  /// By engine.
  std::array<WorkQueue, engine_count> queues{};
  /// Its last wait on an mbarrier that ended, and the last that did not.
  PhaseWait passed{}, failed{};

  WorkQueue& queue(Engine engine) { return queues[static_cast<std::size_t>(engine)]; }
};

/// Where a warp has got an undefined value.
struct Doubt {
  const Instruction* instruction = nullptr;
  /// Null for a shuffle from a lane that took no part.
  const Area* area = nullptr;
  std::uint64_t offset = 0;
  /// Null unless it was a watcher that doubted the value.
  const Watcher* doubter = nullptr;
};

struct Warp {
  Block& block;
  unsigned index;
  /// The lanes that the block has, and those that have not exited.
  Mask present = 0, alive = 0;
  std::vector<Path> paths{};
  Rows registers{};
  /// Once it has got an undefined value, every instruction runs a second time, here, on another value in its
  /// place. So what differs between the two depends on it, bit for bit.
  Rows twin_registers{};
  bool has_twin = false;
  Doubt doubt{};
  Frame frame{}, twin{};
  Surroundings surroundings{};
  std::array<Thread, warp_size> threads{};
  /// Whether any of `threads` has changed since the block began.
  bool threads_are_used = true;
  CopyQueue copies{};
  std::vector<std::byte> stack_data{};
  Area stacks{};
  /// Reads that may be waiting for another thread, since it last gave way.
  unsigned polls = 0;
  bool has_failed_wait = false;
  bool is_at_barrier = false;
  /// At the cluster's barrier: the lanes that have come in this phase, and in the last with no wait since.
  Mask cluster_arrived = 0, cluster_may_pass = 0;
  /// Of each thread, once setmaxnreg has changed them.
  std::uint32_t own_registers = 0;
  /// For each register that wgmma may hold.
  std::vector<Hold> holds{};
  /// None is in flight once it has waited for so many groups.
  std::uint32_t holding_groups = 0;

  /// Lets those of its lanes go on that wait for this. Returns whether there are any.
  bool wake(Path::Wait wait);
  /// After a strong read. `seen` stands for its address and value.
  void note_poll(const Instruction& instruction, std::uint64_t seen);
  void begin_doubt(const Doubt& latest);
  template <class Work>
  void in_each_frame(Work work) const {
    work(frame);
    if (has_twin) work(twin);
  }
  bool may_hold_registers() const {
    return holding_groups != 0 &&
           holding_groups > threads[0].queues[static_cast<std::size_t>(Engine::products)].awaited;
  }
  unsigned thread(unsigned lane) const { return index * warp_size + lane; }

  /// Such as "thread (3, 0, 0) of block (1, 0, 0) at norm.cu:41".
  std::string who(const Instruction& instruction, unsigned lane) const;
  [[noreturn]] void fail(Finding::Kind kind, const std::string& what, const Instruction& instruction,
                         unsigned lane, std::optional<std::uint64_t> address = {}) const;
  /// Tells the watchers that `what` depends on an undefined value, if there are such lanes.
  void check_agreement(Mask differing, std::string_view what, const Instruction& instruction) const;
};

struct Barrier {
  /// A bit for each warp.
  std::uint32_t arrived = 0, waiting = 0;
  /// None are expected if it waits for the whole block.
  std::uint32_t threads = 0, expected_threads = 0;
  std::uint32_t votes = 0, voters = 0;
  const Instruction* first = nullptr;
};

/// Four neighbouring warps, which run wgmma together.
struct Warpgroup {
  static constexpr unsigned warps = 4;

  /// By warp: the product at which it waits for the others.
  std::array<const Instruction*, warps> waiting{};
  /// A bit for each warp whose product another has run.
  std::uint32_t served = 0;
};

/// What an instruction has reached last, and may again with no further check than that of its offsets.
struct KnownArea {
  Area* area = nullptr;
  /// Of an aligned place in it, as the instruction's own space has it, and that place's offset.
  std::uint64_t address = 0, start = 0;
  /// From there.
  std::uint32_t last_step = 0;
  /// Of that access. A copy's last lanes read fewer.
  std::uint8_t bytes = 0;
  /// Or else only the low half of an address counts.
  bool is_wide = false;
  bool was_dense = false;
};

struct Block {
  Block(Cluster& own_cluster, Launch& own_launch, const Watchers& own_watchers, std::size_t own_seat);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  /// Makes it the block with this number, at its start.
  void begin(std::uint64_t own_number);

  Cluster& cluster;
  Launch& launch;
  const Watchers& watchers;
  /// Among the blocks that its core holds at once, from 0.
  std::size_t seat;
  /// In its cluster.
  std::uint32_t rank;
  std::uint64_t number = 0;
  Dim3 index;
  /// They never move.
  std::vector<Warp> warps;
  std::uint32_t live_warps = 0;
  std::vector<std::byte> shared_data;
  std::vector<Area> shared;
  std::array<Barrier, 16> barriers{};
  std::deque<Mbarrier> mbarriers;
  /// The last wait that has come back to a phase which its warp had seen before.
  PhaseWait repeated_wait;
  std::array<Warpgroup, 8> warpgroups{};
  /// By `Access::number`.
  std::vector<KnownArea> known_areas;
  /// By instruction. Empty until the block polls.
  std::vector<std::uint64_t> last_poll;
  std::uint32_t loops = 0, opened_barriers = 0;
  /// How often it has given way since it last stored anything, and whether its last poll was of the host's
  /// memory.
  std::uint32_t idle_turns = 0;
  bool polls_host = false;
  /// Whether it has stored anything or changed an mbarrier, since this was cleared.
  bool has_moved_on = false;
  /// What %clock reads: it only ever goes on, and is the same in every run.
  std::uint64_t cycles = 0;
};

std::string to_text(Dim3 index);
/// For a watcher. `message` is asked for only if there has been no such finding for these statements.
void report(const Launch& launch, Finding::Kind kind, const Statement* first, const Statement* second,
            const std::function<std::string()>& message);

}  // namespace conformance::ptx
