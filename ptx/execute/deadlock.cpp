#include "ptx/execute/deadlock.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "ptx/execute/meetings.hpp"

namespace conformance::ptx {
namespace {

class Account {
 public:
  explicit Account(const Kernel& kernel) : kernel_(kernel) {}

  void add(const Warp& warp, const Path& path) {
    const unsigned lane = first_of(path.lanes);
    const PhaseWait* const failed = path.wait == Path::Wait::phase ? last_failure(warp, path) : nullptr;
    const Instruction& instruction = failed != nullptr ? *failed->instruction : kernel_.code[path.next];
    // One of the threads at each line stands for all, if they wait for the same.
    const std::string what = failed != nullptr ? awaited_at(*failed->barrier, warp) : awaited_in(instruction);
    if (!told_.emplace(kernel_.module->describe(*instruction.statement), what).second) return;
    waits_.push_back(fmt::format("{} waits {}", warp.who(instruction, lane), what));
    lines_.insert(line_of(instruction));
  }

  Finding finding(std::size_t blocks) const {
    constexpr std::size_t most_told = 6;
    const std::span told = std::span(waits_).first(std::min(waits_.size(), most_told));
    return {Finding::Kind::barrier,
            fmt::format("a deadlock{}, in {}: {}{}",
                        short_of_bytes_.size() == blocks ? " from a wrong byte count" : "", kernel_.name,
                        fmt::join(told, "; "), told.size() < waits_.size() ? "; and more" : ""),
            {},
            {lines_.begin(), lines_.end()}};
  }

 private:
  static const PhaseWait* last_failure(const Warp& warp, const Path& path) {
    const PhaseWait* found = nullptr;
    for_each_lane(path.lanes, [&](unsigned lane) {
      if (found == nullptr && warp.threads[lane].failed.barrier != nullptr)
        found = &warp.threads[lane].failed;
    });
    return found;
  }

  std::string line_of(const Instruction& instruction) const {
    return kernel_.module->line_of(*instruction.statement);
  }

  std::string awaited_at(const Mbarrier& barrier, const Warp& warp) {
    const std::string phase = fmt::format("for phase {} of {}", barrier.phase, describe(barrier, warp));
    if (barrier.pending != 0 || barrier.expectation == nullptr)
      return fmt::format("{}, which lacks {} of its {} arrivals", phase, barrier.pending, barrier.count);
    if (barrier.brought_bytes > 0) short_of_bytes_.insert(warp.block.rank);
    lines_.insert(line_of(*barrier.expectation));
    return fmt::format("{}, which expects {} bytes at {}, and to which copies have brought {}", phase,
                       barrier.expected_bytes, kernel_.module->describe(*barrier.expectation->statement),
                       barrier.brought_bytes);
  }

  static std::string awaited_in(const Instruction& instruction) {
    if (instruction.flow == Flow::attempt) return fmt::format("for {}", instruction.subject);
    return fmt::format("for other {} in {}", instruction.flow == Flow::barrier ? "warps" : "lanes",
                       instruction.statement->opcode);
  }

  const Kernel& kernel_;
  std::set<std::pair<std::string, std::string>> told_;
  std::vector<std::string> waits_;
  std::set<std::string> lines_;
  /// Ranks. Unless all are here, the rest of the bytes may only be held up in another block.
  std::set<std::uint32_t> short_of_bytes_;
};

}  // namespace

void fail_as_deadlocked(const Cluster& cluster) {
  if (!cluster.has_waiting(Path::Wait::phase) && !cluster.has_waiting(Path::Wait::others)) {
    const Block& block = *std::ranges::find_if(cluster.blocks, &Block::live_warps);
    const auto is_split = [](const Warp& warp) { return !warp.paths.empty() && !warp.is_at_barrier; };
    const auto split = std::ranges::find_if(block.warps, is_split);
    fail_as_stuck(split != block.warps.end() ? *split : block.warps[first_of(block.live_warps)]);
  }
  Account account(cluster.blocks.front().launch.kernel);
  // The others mostly wait for these.
  for (const bool wants_phases : {true, false}) {
    for (const Block& block : cluster.blocks) {
      for (const Warp& warp : block.warps) {
        for (const Path& path : warp.paths) {
          if ((path.wait == Path::Wait::phase) == wants_phases) account.add(warp, path);
        }
      }
    }
  }
  throw account.finding(cluster.blocks.size());
}

}  // namespace conformance::ptx
