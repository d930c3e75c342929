// A cluster of blocks runs to its end before the next begins, unless it waits for something outside it.
#include "ptx/execute/grid.hpp"

#include <algorithm>
#include <atomic>
#include <list>
#include <thread>
#include <utility>

#include "device/emulator/schedule.hpp"
#include "ptx/execute/deadlock.hpp"
#include "ptx/execute/interpreter.hpp"

namespace conformance::ptx {
namespace {

using emulator::Order;
using emulator::Schedule;

/// No presented device holds more.
constexpr std::size_t most_resident = 256;
/// As many blocks as this see what a kernel that starts early would.
constexpr std::size_t most_started_early = 16;

/// Until none of its warps can run. Returns whether any did.
bool run_block(Block& block) {
  const auto can_run = [](const Warp& warp) {
    return std::ranges::count(warp.paths, Path::Wait::nothing, &Path::wait) > 0;
  };
  if (std::ranges::none_of(block.warps, can_run)) return false;
  const bool is_alone = block.cluster.blocks.size() == 1;
  if (!is_alone) block.watchers.tell(Topic::blocks, &Watcher::resume_block, block);
  for (bool has_run = true; has_run && block.live_warps != 0;) {
    has_run = false;
    Order order(static_cast<Schedule>(block.launch.settings.schedule), block.warps.size());
    for (std::size_t i = 0; i < block.warps.size(); ++i) has_run |= run_warp(block.warps[order.next()]);
  }
  if ((!is_alone || block.launch.kernel.has_asynchronous_work) && block.live_warps == 0)
    block.watchers.tell(Topic::blocks, &Watcher::end_block, block);
  return true;
}

/// Returns whether it has ended.
bool run_cluster(Cluster& cluster) {
  // Its warps may only be polling for each other.
  constexpr int most_turns = 8;
  // A loop that polls an mbarrier may give up by itself, or have other work to do.
  constexpr int most_futile_rounds = 4096;
  std::deque<Block>& blocks = cluster.blocks;
  const Launch& launch = blocks.front().launch;
  if (blocks.size() == 1) blocks.front().watchers.tell(Topic::blocks, &Watcher::resume_block, blocks.front());
  for (int turns = 0, futile_rounds = 0; turns < most_turns;) {
    bool has_run = false;
    Order order(static_cast<Schedule>(launch.settings.schedule), blocks.size());
    for (std::size_t i = 0; i < blocks.size(); ++i) has_run |= run_block(blocks[order.next()]);
    if (std::ranges::none_of(blocks, &Block::live_warps)) return true;
    if (has_run) continue;
    for (Block& block : blocks) futile_rounds = std::exchange(block.has_moved_on, false) ? 0 : futile_rounds;
    const bool polls_memory = cluster.wake(Path::Wait::turn);
    const bool awaits_predecessor = cluster.has_waiting(Path::Wait::predecessor);
    if (!polls_memory && !awaits_predecessor &&
        (!cluster.has_waiting(Path::Wait::phase) || ++futile_rounds > most_futile_rounds))
      fail_as_deadlocked(cluster);
    cluster.wake(Path::Wait::phase);
    turns += polls_memory || awaits_predecessor ? 1 : 0;
  }
  return false;
}

/// The clusters that run, as a smaller grid with the middle of each axis cut out.
class Sample {
 public:
  explicit Sample(const Launch& launch) : grid_(launch.clusters()), kept_(grid_) {
    if (const std::optional<Dim3>& ends = launch.settings.blocks_at_each_end) {
      kept_ = {std::min(grid_.x, 2 * ends->x), std::min(grid_.y, 2 * ends->y),
               std::min(grid_.z, 2 * ends->z)};
    }
  }

  std::uint64_t count() const { return kept_.count(); }
  std::uint64_t number_in_grid(std::uint64_t number) const {
    if (count() == grid_.count()) return number;
    const auto widened = [](std::uint32_t index, std::uint32_t kept, std::uint32_t size) {
      return index < kept / 2 ? index : index + size - kept;
    };
    const Dim3 index = kept_.at(number);
    return grid_.number_of({widened(index.x, kept_.x, grid_.x), widened(index.y, kept_.y, grid_.y),
                            widened(index.z, kept_.z, grid_.z)});
  }

 private:
  Dim3 grid_, kept_;
};

void run_on_one_core(Launch& launch) {
  Watchers watchers;
  launch.add_watchers(watchers);
  const Sample sample(launch);
  Order order(static_cast<Schedule>(launch.settings.schedule), sample.count());
  std::list<Cluster> resident;
  std::list<Cluster> spare;
  for (std::uint64_t left = sample.count(); left > 0 || !resident.empty();) {
    const std::size_t room =
        (launch.await_predecessor ? most_started_early : most_resident) / launch.cluster().count();
    // Those that wait are looked at again only when they have doubled, or else their turns would take
    // quadratic time.
    for (const std::size_t wanted = std::min(2 * resident.size() + 1, room);
         left > 0 && resident.size() < wanted; --left) {
      if (spare.empty()) spare.emplace_back(launch, watchers, resident.size());
      spare.front().begin(sample.number_in_grid(order.next()));
      if (!run_cluster(spare.front())) resident.splice(resident.end(), spare, spare.begin());
    }
    if (launch.await_predecessor && (left == 0 || resident.size() == room)) {
      std::exchange(launch.await_predecessor, nullptr)();
      for (Cluster& cluster : resident) cluster.wake(Path::Wait::predecessor);
    }
    for (auto cluster = resident.begin(); cluster != resident.end();) {
      const auto current = cluster++;
      if (run_cluster(*current)) spare.splice(spare.end(), resident, current);
    }
  }
}

/// The cores take turns at the next few clusters. Each starts two more cores, unless none are left by then.
class Team {
 public:
  explicit Team(Launch& launch) : launch_(launch), count_(launch.clusters().count()) {}

  void run(std::uint64_t cores) {
    constexpr std::uint64_t turns_of_each = 64;
    turn_ = std::max<std::uint64_t>(count_ / cores / turns_of_each, 1);
    launch_.first_failed = &first_failed_;
    work(cores - 1);
    launch_.first_failed = nullptr;
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void work(std::uint64_t further_cores) {
    std::uint64_t number = 0;
    std::vector<std::jthread> next;
    try {
      for (const std::uint64_t cores : {(further_cores + 1) / 2, further_cores / 2}) {
        if (cores > 0 && taken_ < count_) next.emplace_back([this, cores] { work(cores - 1); });
      }
      take_turns(number);
    } catch (...) {
      note_failure(number);
    }
  }

  void take_turns(std::uint64_t& number) {
    Watchers watchers;
    launch_.add_watchers(watchers);
    Cluster cluster(launch_, watchers, 0);
    for (std::uint64_t first = 0; (first = taken_.fetch_add(turn_)) < count_;) {
      for (number = first; number < std::min(first + turn_, count_); ++number) {
        if (first_failed_ < number) return;
        cluster.begin(number);
        while (!run_cluster(cluster)) {
        }
      }
    }
  }

  /// The first one counts, as on one core.
  void note_failure(std::uint64_t number) {
    const std::scoped_lock lock(mutex_);
    if (number >= first_failed_) return;
    first_failed_ = number;
    failure_ = std::current_exception();
  }

  Launch& launch_;
  std::uint64_t count_, turn_ = 1;
  std::atomic<std::uint64_t> taken_ = 0, first_failed_ = ~std::uint64_t{0};
  std::mutex mutex_;
  std::exception_ptr failure_;
};

}  // namespace

void run_grid(Launch& launch) {
  const Settings& settings = launch.settings;
  const Kernel& kernel = launch.kernel;
  // In instructions of a thread. A core takes some tens of microseconds to start.
  constexpr double worth_a_core = 1 << 20, usual_turns_of_loops = 16;
  const double work = static_cast<double>(launch.grid.count()) * static_cast<double>(launch.block.count()) *
                      static_cast<double>(kernel.code.size()) * (kernel.has_loops ? usual_turns_of_loops : 1);
  const std::uint64_t cores =
      std::min(static_cast<std::uint64_t>(settings.threads), launch.clusters().count());
  const bool needs_order = settings.finds_global_races || settings.schedule != 0 || kernel.communicates ||
                           kernel.needs_full_search || launch.await_predecessor ||
                           settings.blocks_at_each_end;
  if (cores < 2 || work < worth_a_core || needs_order) return run_on_one_core(launch);
  Team(launch).run(cores);
}

}  // namespace conformance::ptx
