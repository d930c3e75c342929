#include "ptx/detectors/ownership.hpp"

#include <algorithm>

namespace conformance::ptx {

class Ownership::OfCore final : public Watcher {
 public:
  OfCore(Ownership& whole, const Kernel& kernel, Trails& trails)
      : whole_(whole), trails_(trails), memos_(2 * kernel.code.size()) {}

  Mask read(const Access& access, const Reach& reach) override {
    note(access, reach);
    return 0;
  }
  void write(const Access& access, const Reach& reach, const Stored& /*stored*/) override {
    note(access, reach);
  }
  void begin_block(const Block& block) override {
    if (!block.launch.findings.is_empty()) throw NeedsFullSearch{};
  }
  void release_successor() override { whole_.releases_successor_ = true; }
  /// One that this launch writes needs fences, even in its own thread.
  void use_tensor_map(const Access& access, const Reach& reach) override {
    if (reach.area->finds_races && trail_of(access, *reach.area).owners != nullptr) throw NeedsFullSearch{};
  }

 private:
  Trail& trail_of(const Access& access, Area& area) {
    Trails::value_type*& memo = memos_[access.number()];
    if (memo == nullptr || memo->first.area != &area || memo->first.bytes != access.bytes) [[unlikely]]
      memo = &find(access, area);
    return memo->second;
  }

  [[gnu::noinline]] Trails::value_type& find(const Access& access, Area& area) {
    const Instruction& instruction = access.instruction;
    const Strength& strength = instruction.strength;
    // The host may answer a poll at any time.
    if (strength.kind != Stamp::plain && (strength.kind == Stamp::is_volatile || !strength.reaches_device ||
                                          area.is_shared_with_host || access.asynchrony != nullptr))
      throw NeedsFullSearch{};
    const Place place = access.warp.block.launch.kernel.module->place_of(*instruction.statement);
    const Source source{&area,
                        place,
                        place.line == 0 ? instruction.statement : nullptr,
                        access.use,
                        access.bytes,
                        strength.kind,
                        strength.observes,
                        strength.reaches_host};
    auto found = trails_.find(source);
    if (found == trails_.end()) {
      Owners* const owners = whole_.owners_of(area, access.use);
      found = trails_.emplace(source, Trail{&instruction, {area, access.bytes}, owners}).first;
    }
    found->second.instruction = std::min(found->second.instruction, &instruction);
    return *found;
  }

  [[gnu::always_inline]] void note(const Access& access, const Reach& reach) {
    Trail& trail = trail_of(access, *reach.area);
    if (trail.owners != nullptr && !trail.owners->claim(access, reach)) throw NeedsFullSearch{};
    trail.footprint.add(reach);
  }

  Ownership& whole_;
  Trails& trails_;
  /// By `Access::number`.
  std::vector<Trails::value_type*> memos_;
};

bool Ownership::can_follow(const Launch& launch) {
  const std::uint64_t threads = (launch.block.count() + warp_size - 1) / warp_size * warp_size;
  const Kernel& kernel = launch.kernel;
  // With a fence, a flag in global memory may order accesses to shared memory too.
  return !kernel.calls_runtime && !(kernel.communicates && kernel.has_fence) && !launch.await_predecessor &&
         launch.grid.count() <= Owners::most_threads / threads;
}

void Ownership::watch(const Launch& launch, Watchers& watchers) {
  const std::scoped_lock lock(mutex_);
  std::vector topics{Topic::global_memory, Topic::blocks};
  if (launch.kernel.has_asynchronous_work) topics.push_back(Topic::order);
  watchers.add(std::make_unique<OfCore>(*this, launch.kernel, of_cores_.emplace_back()), topics);
}

Owners* Ownership::owners_of(Area& area, Use use) {
  // What an observer has seen cannot be taken back.
  if (area.observer != nullptr) throw NeedsFullSearch{};
  const std::scoped_lock lock(mutex_);
  const auto [found, is_new] = areas_.try_emplace(&area);
  std::optional<Owners>& owners = found->second;
  if (is_new && (use != Use::read || written_.may_be_any || written_.areas.contains(&area)))
    owners.emplace(area);
  if (!owners && use != Use::read) throw WasReadFirst(area);
  return owners ? &*owners : nullptr;
}

void Ownership::undo() {
  for (auto& [area, owners] : areas_) {
    if (owners) owners->undo();
  }
}

bool Ownership::enter_in(StreamRaces& races, const Kernel& kernel) {
  Trails& all = of_cores_.front();
  for (Trails& own : of_cores_) {
    if (&own == &all) continue;
    all.merge(own);
    for (auto& [source, trail] : own) {
      Trail& joint = all.at(source);
      joint.instruction = std::min(joint.instruction, trail.instruction);
      joint.footprint.take(trail.footprint);
    }
  }
  std::vector<std::pair<Area*, StreamRaces::Trail>> trails;
  for (const auto& [source, trail] : all) {
    trails.emplace_back(source.area,
                        StreamRaces::Trail{trail.instruction, source.use, trail.footprint.stretches()});
    if (!races.is_ordered(*source.area, trails.back().second)) return false;
  }
  std::ranges::sort(trails, {}, [](const auto& own) { return own.second.instruction; });
  races.repeat_launch(kernel, releases_successor_);
  for (const auto& [area, trail] : trails) races.repeat(*area, trail);
  return true;
}

}  // namespace conformance::ptx
