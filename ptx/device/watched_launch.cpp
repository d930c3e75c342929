#include "ptx/device/watched_launch.hpp"

#include "ptx/detectors/kernel_detectors.hpp"
#include "ptx/detectors/ownership.hpp"
#include "ptx/execute/grid.hpp"

namespace conformance::ptx {
namespace {

/// A kernel that updates many tensors in place would otherwise begin again for each.
constexpr std::size_t most_named_areas = 4;

void add_detectors(const Launch& launch, Watchers& watchers) {
  for (const auto add : kernel_detectors) add(launch, watchers);
}

/// Returns false, and leaves no trace, unless the launch ends with nothing found.
bool try_by_ownership(const Launch& launch, StreamRaces& races) {
  Settings settings = launch.settings;
  settings.finds_global_races = false;
  const std::vector<std::uint8_t> entered = launch.kernel.entered;
  for (Ownership::Written written;;) {
    Findings findings;
    Ownership ownership(written);
    Launch attempt = launch.with(settings, findings);
    attempt.add_watchers = [&](Watchers& watchers) {
      ownership.watch(attempt, watchers);
      add_detectors(attempt, watchers);
      launch.add_watchers(watchers);
    };
    try {
      run_grid(attempt);
      if (findings.is_empty() && ownership.enter_in(races, launch.kernel)) return true;
    } catch (const Ownership::WasReadFirst& surprise) {
      written.areas.insert(surprise.area);
      written.may_be_any = written.areas.size() > most_named_areas;
      ownership.undo();
      continue;
    } catch (const Ownership::NeedsFullSearch&) {  // NOLINT(bugprone-empty-catch)
    } catch (const Finding& fault) {
      // There is no time left to meet that one again.
      if (fault.kind == Finding::Kind::timeout) {
        for (const Findings::Tally& tally : findings.take()) launch.findings.add(tally);
        throw;
      }
    }
    ownership.undo();
    launch.kernel.entered = entered;
    return false;
  }
}

}  // namespace

void run_watched(Launch& launch, StreamRaces* races) {
  const Kernel& kernel = launch.kernel;
  if (races != nullptr && !races->is_overlapping() && !kernel.needs_full_search &&
      Ownership::can_follow(launch)) {
    if (try_by_ownership(launch, *races)) return;
    kernel.needs_full_search = true;
  }
  // The time of the attempts does not count against it.
  launch.started = std::chrono::steady_clock::now();
  launch.add_watchers = [&launch, races, add_own = std::move(launch.add_watchers)](Watchers& watchers) {
    add_detectors(launch, watchers);
    if (races != nullptr) races->watch_launch(launch, watchers);
    add_own(watchers);
  };
  run_grid(launch);
}

}  // namespace conformance::ptx
