#include "ptx/device/repeats.hpp"

#include <algorithm>
#include <bit>

#include "ptx/device/recorder.hpp"
#include "ptx/device/watched_launch.hpp"

namespace conformance::ptx {
namespace {

constexpr std::size_t most_launches = 4096;
/// A loop may run one launch on several contents in turn.
constexpr std::size_t most_recordings_of_one = 4;

std::uint64_t most_kept_bytes() { return Heap::total_bytes() / 8; }
/// A recorder needs six times as much.
std::uint64_t most_reached_bytes() { return Heap::total_bytes() / 32; }

using Key = std::tuple<const Kernel*, std::array<std::uint64_t, 11>, std::vector<std::byte>>;

Key key_of(const Launch& launch, bool is_cooperative) {
  // All are named, so that a new member cannot be forgotten.
  const auto& [kernel, memory, settings, findings, grid, block, given_cluster, shared_bytes, parameters,
               grid_workspace, await_predecessor, add_watchers, heap, has_side_effects, started,
               first_failed] = launch;
  const Dim3 cluster = given_cluster.value_or(Dim3{0, 0, 0});
  return {&kernel,
          {grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes, is_cooperative ? 1U : 0U,
           cluster.x, cluster.y, cluster.z},
          {parameters.data, parameters.data + parameters.bytes}};
}

class Repeats {
 public:
  struct Known {
    Key key;
    std::uint64_t interpreted = 0;
    std::deque<Recording> recordings{};
  };

  Known& find(Key key) {
    auto found = places_.find(key);
    if (found == places_.end()) found = places_.emplace(key, by_age_.insert(by_age_.end(), {key})).first;
    by_age_.splice(by_age_.end(), by_age_, found->second);
    if (by_age_.size() > most_launches) forget_oldest();
    return by_age_.back();
  }

  /// For the launch that was found last.
  void keep(Recording recording) {
    if (recording.size_in_bytes() > most_kept_bytes()) return;
    Known& known = by_age_.back();
    bytes_ += known.recordings.emplace_front(std::move(recording)).size_in_bytes();
    if (known.recordings.size() > most_recordings_of_one) drop_recording(known);
    for (auto oldest = by_age_.begin(); bytes_ > most_kept_bytes();)
      oldest->recordings.empty() ? void(++oldest) : drop_recording(*oldest);
  }

 private:
  void drop_recording(Known& known) {
    bytes_ -= known.recordings.back().size_in_bytes();
    known.recordings.pop_back();
  }
  void forget_oldest() {
    while (!by_age_.front().recordings.empty()) drop_recording(by_age_.front());
    places_.erase(by_age_.front().key);
    by_age_.pop_front();
  }

  std::list<Known> by_age_;
  std::map<Key, std::list<Known>::iterator> places_;
  std::uint64_t bytes_ = 0;
};

std::optional<Recording> run_and_record(Launch& launch, StreamRaces* races) {
  Settings on_one_core = launch.settings;
  on_one_core.threads = 1;
  Findings own_findings;
  Launch own = launch.with(on_one_core, own_findings);
  Recorder recorder(own, most_reached_bytes());
  own.add_watchers = [&](Watchers& watchers) {
    launch.add_watchers(watchers);
    recorder.watch(watchers);
  };
  const auto pass_findings_on = [&] {
    std::vector<Findings::Tally> tallies = own_findings.take();
    for (const Findings::Tally& tally : tallies) launch.findings.add(tally);
    return tallies;
  };
  try {
    run_watched(own, races);
  } catch (...) {
    pass_findings_on();
    throw;
  }
  std::vector<Findings::Tally> tallies = pass_findings_on();
  std::optional<Recording> recording = recorder.finish();
  if (recording) recording->findings = std::move(tallies);
  return recording;
}

}  // namespace

void run_or_replay(Device& device, Launch& launch, bool is_cooperative) {
  static auto* const repeats = new Repeats;
  Repeats::Known& known = repeats->find(key_of(launch, is_cooperative));
  for (const Recording& recording : known.recordings) {
    if (recording.replay(launch.memory, device.stream_races(), launch.findings)) return;
  }
  // Ever more rarely, since a launch that updates its data in place never repeats.
  if (!std::has_single_bit(known.interpreted++)) return run_watched(launch, device.stream_races());
  if (std::optional<Recording> recording = run_and_record(launch, device.stream_races()))
    repeats->keep(std::move(*recording));
}

}  // namespace conformance::ptx
