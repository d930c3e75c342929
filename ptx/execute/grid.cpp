// A block runs to its end before the next begins, unless it waits for something outside it.
#include "ptx/execute/grid.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <list>
#include <utility>

#include "device/emulator/schedule.hpp"
#include "ptx/execute/interpreter.hpp"
#include "ptx/execute/meetings.hpp"

namespace conformance::ptx {
namespace {

using emulator::Order;
using emulator::Schedule;

/// Twice what the presented device holds.
constexpr std::size_t most_resident = 256;
/// As many blocks as this see what a kernel that starts early would.
constexpr std::size_t most_started_early = 16;

bool wake(Block& block, Path::Wait wait) {
  bool any = false;
  for (Warp& warp : block.warps) {
    for (Path& path : warp.paths) {
      if (path.wait != wait) continue;
      path.wait = Path::Wait::nothing;
      any = true;
    }
  }
  return any;
}

/// Returns whether it has ended.
bool run_block(Block& block) {
  // Its warps may only be polling for each other.
  constexpr int turns = 8;
  block.watchers.tell(Topic::blocks, &Watcher::resume_block, block);
  for (int turn = 0; turn < turns;) {
    bool has_run = false;
    Order order(static_cast<Schedule>(block.launch.settings.schedule), block.warps.size());
    for (std::size_t i = 0; i < block.warps.size(); ++i) has_run |= run_warp(block.warps[order.next()]);
    if (block.live_warps == 0) return true;
    if (has_run) continue;
    if (wake(block, Path::Wait::turn)) {
      ++turn;
      continue;
    }
    const auto awaits_predecessor = [](const Warp& warp) {
      return std::ranges::count(warp.paths, Path::Wait::predecessor, &Path::wait) > 0;
    };
    if (std::ranges::any_of(block.warps, awaits_predecessor)) return false;
    const auto is_split = [](const Warp& warp) { return !warp.paths.empty() && !warp.is_at_barrier; };
    const auto split = std::ranges::find_if(block.warps, is_split);
    fail_as_stuck(split != block.warps.end() ? *split : block.warps[first_of(block.live_warps)]);
  }
  return false;
}

/// The blocks that run, as a smaller grid with the middle of each axis cut out.
class Sample {
 public:
  explicit Sample(const Launch& launch) : grid_(launch.grid), kept_(launch.grid) {
    if (const std::optional<Dim3>& ends = launch.settings.blocks_at_each_end) {
      kept_ = {std::min(grid_.x, 2 * ends->x), std::min(grid_.y, 2 * ends->y),
               std::min(grid_.z, 2 * ends->z)};
    }
  }

  std::uint64_t count() const { return kept_.count(); }
  std::uint64_t number_in_grid(std::uint64_t number) const {
    if (count() == grid_.count()) return number;
    const auto widened = [](std::uint32_t index, std::uint32_t kept, std::uint32_t size) -> std::uint64_t {
      return index < kept / 2 ? index : index + size - kept;
    };
    const Dim3 index = kept_.at(number);
    return widened(index.x, kept_.x, grid_.x) +
           grid_.x * (widened(index.y, kept_.y, grid_.y) + grid_.y * widened(index.z, kept_.z, grid_.z));
  }

 private:
  Dim3 grid_, kept_;
};

void run_on_one_core(Launch& launch) {
  Watchers watchers;
  launch.add_watchers(watchers);
  const Sample sample(launch);
  Order order(static_cast<Schedule>(launch.settings.schedule), sample.count());
  std::list<Block> resident;
  std::list<Block> spare;
  for (std::uint64_t left = sample.count(); left > 0 || !resident.empty();) {
    const std::size_t room = launch.await_predecessor ? most_started_early : most_resident;
    // Those that wait are looked at again only when they have doubled, or else their turns would take
    // quadratic time.
    for (const std::size_t wanted = std::min(2 * resident.size() + 1, room);
         left > 0 && resident.size() < wanted; --left) {
      if (spare.empty()) spare.emplace_back(launch, watchers, resident.size());
      spare.front().begin(sample.number_in_grid(order.next()));
      if (!run_block(spare.front())) resident.splice(resident.end(), spare, spare.begin());
    }
    if (launch.await_predecessor && (left == 0 || resident.size() == room)) {
      std::exchange(launch.await_predecessor, nullptr)();
      for (Block& block : resident) wake(block, Path::Wait::predecessor);
    }
    for (auto block = resident.begin(); block != resident.end();) {
      const auto current = block++;
      if (run_block(*current)) spare.splice(spare.end(), resident, current);
    }
  }
}

void run_on_cores(Launch& launch, std::uint64_t cores) {
  const std::uint64_t count = launch.grid.count();
  std::atomic<bool> has_failed = false;
  const auto run_share = [&](std::uint64_t core) {
    Watchers watchers;
    launch.add_watchers(watchers);
    Block block(launch, watchers, 0);
    try {
      for (std::uint64_t number = count * core / cores; number < count * (core + 1) / cores && !has_failed;
           ++number) {
        block.begin(number);
        while (!run_block(block)) {
        }
      }
    } catch (...) {
      has_failed = true;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  for (std::uint64_t core = 1; core < cores; ++core)
    others.push_back(std::async(std::launch::async, run_share, core));
  run_share(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace

void run_grid(Launch& launch) {
  const Settings& settings = launch.settings;
  constexpr std::uint64_t threads_worth_a_core = 8192;
  const std::uint64_t cores = std::min({static_cast<std::uint64_t>(settings.threads), launch.grid.count(),
                                        launch.grid.count() * launch.block.count() / threads_worth_a_core});
  const bool needs_order = settings.finds_global_races || settings.schedule != 0 ||
                           launch.kernel.communicates || launch.await_predecessor ||
                           settings.blocks_at_each_end;
  cores > 1 && !needs_order ? run_on_cores(launch, cores) : run_on_one_core(launch);
}

}  // namespace conformance::ptx
