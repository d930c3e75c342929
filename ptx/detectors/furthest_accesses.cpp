#include "ptx/detectors/furthest_accesses.hpp"

namespace conformance::ptx {

class FurthestAccesses::Listener final : public Watcher {
 public:
  explicit Listener(FurthestAccesses& whole) : whole_(whole) {}

  Mask read(const Access& access, const Reach& reach) override {
    note(access, reach);
    return 0;
  }
  void write(const Access& access, const Reach& reach, const Stored& /*stored*/) override {
    note(access, reach);
  }

 private:
  void note(const Access& access, const Reach& reach) {
    const bool writes = access.use != Use::read;
    const Block& block = access.warp.block;
    Furthest& furthest = whole_.furthest_[{reach.area->address, writes}];
    const std::uint64_t end = reach.offsets.start + std::ranges::max(reach.offsets.steps) + access.bytes;
    if (end <= furthest.access.reached) return;
    furthest = {
        {block.launch.kernel.module->line_of(*access.instruction.statement), writes, end, reach.area->bytes},
        block.number + 1 == block.launch.grid.count()};
  }

  FurthestAccesses& whole_;
};

void FurthestAccesses::watch(Watchers& watchers) {
  watchers.add(std::make_unique<Listener>(*this), {Topic::global_memory});
}

std::vector<FurthestAccesses::Shortfall> FurthestAccesses::shortfalls() const {
  std::vector<Shortfall> all;
  for (const auto& [key, own] : furthest_) {
    if (own.is_of_last_block && own.access.reached < own.access.bytes) all.push_back(own.access);
  }
  return all;
}

}  // namespace conformance::ptx
