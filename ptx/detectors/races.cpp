// Finds two accesses to one place in one launch, of which one changes it, that nothing orders.
#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "ptx/detectors/deferred_reads.hpp"
#include "ptx/detectors/early_exits.hpp"
#include "ptx/detectors/kernel_detectors.hpp"
#include "ptx/memory/tensor_map.hpp"

namespace conformance::ptx {
namespace {

class Races final : public Watcher {
 public:
  Races(bool spans_blocks, bool has_clusters)
      : clock_{.spans_blocks = spans_blocks, .has_clusters = has_clusters} {}

  Mask read(const Access& access, const Reach& reach) override {
    DeferredReads* const deferred = deferred_in(*reach.area);
    return deferred != nullptr && deferred->defer_at_once(access, reach, *ordering_) ? 0
                                                                                     : compare(access, reach);
  }
  [[gnu::noinline]] Mask compare(const Access& access, const Reach& reach) {
    DeferredReads* const deferred = deferred_in(*reach.area);
    if (deferred != nullptr && deferred->defer(access, reach, *ordering_, completions_)) return 0;
    if (reach.area->is_read_only) return 0;
    note_if_remote(access, reach);
    if (access.asynchrony == nullptr) return compare_read(access, reach, *ordering_, completions_, doubted_);
    AsyncComparison(access, *reach.area, *ordering_, completions_).read(reach, seat_->proxy_fences);
    return 0;
  }
  void write(const Access& access, const Reach& reach, const Stored& stored) override {
    note_if_remote(access, reach);
    if (DeferredReads* const deferred = deferred_in(*reach.area))
      deferred->note_write(access, reach, stored.is_in_flight, *ordering_, completions_);
    if (access.asynchrony == nullptr) return compare_write(access, reach, *ordering_, completions_, stored);
    AsyncComparison(access, *reach.area, *ordering_, completions_).write(reach, stored);
  }

  void begin_block(const Block& block) override {
    if (block.seat == seats_.size())
      seats_.push_back({Ordering(clock_, block.warps.size()), {block.shared.begin(), block.shared.end()}});
    Seat& seat = seats_[block.seat];
    for (DeferredReads& deferred : seat.deferred) deferred.begin_block();
    seat.ordering.begin_block(block.number);
    seat.proxy_fences.clear();
    seat.early_exits.clear();
    seat.acquired_maps.clear();
  }
  void resume_block(const Block& block) override {
    seat_ = &seats_[block.seat];
    ordering_ = &seat_->ordering;
    ordering_->resume();
  }
  void end_block(const Block& block) override {
    seat_->early_exits.check_exit(block, *ordering_, completions_);
  }

  void converge(const Warp& warp, Mask lanes, const Instruction& instruction) override {
    ordering_->meet_in_warp(warp.index, lanes, lanes == warp.alive, instruction.orders_memory);
  }
  void arrive(const Warp& warp) override { ordering_->arrive(warp.index); }
  void open_barrier(const Block& block, const Barrier& barrier) override {
    // Only a barrier with no count of threads waits for those that exit.
    const std::uint32_t awaited =
        barrier.expected_threads == 0 ? block.live_warps : all_lanes >> (warp_size - block.warps.size());
    ordering_->meet_at_barrier(barrier.arrived, barrier.waiting, (awaited & ~barrier.waiting) == 0);
  }
  void fence(const Warp& warp, Mask lanes, bool reaches_device) override {
    ordering_->fence(warp.index, lanes, reaches_device);
  }
  void signal(const Access& access, const Reach& reach) override { ordering_->signal(access, reach); }

  void await_work(const Warp& warp, unsigned lane, std::span<const AsyncWork> work) override {
    for (const AsyncWork& own : work) {
      completions_.note_wait(own.completion, warp, 1U << lane, clock_.now);
      if (own.engine == Engine::products)
        ordering_->follow_warpgroup(warp.index, completions_[own.completion].begun);
    }
  }
  void await_copies(const Warp& warp, Mask lanes, const Copies& copies) override {
    if (copies.reach.area == nullptr)
      return completions_.note_wait(copies.completion, warp, lanes, clock_.now);
    for_each_cell_in_flight(copies, warp, lanes, [now = clock_.now](Stamp& write) { write.time = now; });
    if (DeferredReads* const deferred = deferred_in(*copies.reach.area))
      deferred->note_landing(copies.reach, lanes, *ordering_);
  }
  void hand_over_copies(const Warp& warp, unsigned lane, std::span<const Copies> copies,
                        const Mbarrier& barrier) override {
    completions_.note_work({.completion = barrier.current, .lane = lane, .barrier = &barrier}, warp.block);
    for (const Copies& own : copies) {
      for_each_cell_in_flight(own, warp, own.reach.lanes & 1U << lane, [&](Stamp& write) {
        write.time = barrier.current;
        write.kind = Stamp::asynchronous;
      });
    }
  }
  void begin_product(Completion completion) override { completions_[completion].begun = clock_.tick(); }

  void join_phase(const Warp& warp, Completion phase) override {
    Ordering::Released& released = completions_[phase].released;
    released = ordering_->joined(released, ordering_->released_by(warp.index));
  }
  void publish(const Mbarrier& barrier) override {
    for (ShadowCell& cell :
         barrier.area->shadow.of_access(barrier.offset, sizeof(std::uint64_t), barrier.area->bytes))
      cell.write = {};
  }
  void end_phase(Completion ended, Completion next) override {
    completions_[next].released = completions_[ended].released;
    completions_[next].has_work = completions_[ended].has_work;
    completions_[ended].next = next;
  }
  void await_phase(const Warp& warp, Mask lanes, Completion phase) override {
    ordering_->acquire(warp.index, completions_[phase].released);
    completions_.note_wait(phase, warp, lanes, clock_.now);
  }

  void fence_proxy(const Warp& warp, Mask lanes, Window window) override {
    seat_->proxy_fences.add(*ordering_, warp.index, lanes, window);
  }
  void acquire_tensor_map(const Warp& /*warp*/, std::uint64_t address) override {
    seat_->acquired_maps[address] = clock_.tick();
  }
  void use_tensor_map(const Access& access, const Reach& reach) override {
    const Area& area = *reach.area;
    const unsigned lane = first_of(reach.lanes);
    const std::uint64_t offset = reach.offsets[lane];
    const Launch& launch = access.warp.block.launch;
    if (!launch.settings.finds_global_races) return;
    const std::uint32_t acquired = seat_->acquired_maps[area.address + offset];
    for (const ShadowCell& cell : area.shadow.peek(offset, sizeof(TensorMap))) {
      if (cell.write.time == 0 || cell.write.time < acquired || cell.write.kind == Stamp::asynchronous)
        continue;
      const Statement* const store = launch.kernel.code[cell.write.instruction].statement;
      return report(launch, Finding::Kind::race, access.instruction.statement, store, [&] {
        return fmt::format(
            "a missing proxy fence at {}: the copy of {} may not see the tensor map that is written there at "
            "{}, "
            "since its block has run no fence.proxy.tensormap::generic.acquire for it since",
            describe(area, offset, access.warp), access.warp.who(access.instruction, lane),
            launch.kernel.module->describe(*store));
      });
    }
  }

  void use_undefined(const Warp& warp, const Instruction& /*instruction*/, Mask /*lanes*/,
                     std::string_view /*what*/) override {
    if (warp.doubt.doubter == this)
      report(warp.block.launch, Finding::Kind::race, doubted_.statement, doubted_.other,
             [&] { return doubted_.message; });
  }
  void store_undefined(const Access& access, const Reach& reach, const Stored& stored) override {
    for_each_lane(access.warp.doubt.doubter == this ? reach.lanes : 0, [&](unsigned lane) {
      const auto own = std::span(stored.differences).subspan(std::size_t{lane} * access.bytes, access.bytes);
      if (std::ranges::count(own, std::byte{0}) < access.bytes)
        use_undefined(access.warp, access.instruction, 1U << lane, "");
    });
  }

 private:
  /// Of one block.
  struct Seat {
    Ordering ordering;
    /// By shared array.
    std::vector<DeferredReads> deferred;
    ProxyFences proxy_fences{};
    EarlyExits early_exits{};
    /// By address: when it last acquired a tensor map.
    std::map<std::uint64_t, std::uint32_t> acquired_maps{};
  };

  DeferredReads* deferred_in(const Area& area) const {
    if (area.window != Window::shared || clock_.has_clusters) return nullptr;
    return &seat_->deferred[area.number];
  }

  void note_if_remote(const Access& access, const Reach& reach) {
    const Block& block = access.warp.block;
    if (clock_.has_clusters && reach.area->window == Window::shared && reach.area->rank != block.rank)
      seats_[block.seat - block.rank + reach.area->rank].early_exits.note(access, reach, clock_.now);
  }

  template <class Visit>
  static void for_each_cell_in_flight(const Copies& copies, const Warp& warp, Mask lanes, Visit visit) {
    Area* const area = copies.reach.area;
    const Stamp first = Stamp::of(Stamp::in_flight, warp.thread(0), Stamp::plain, 0);
    if (area == nullptr) return;
    area->shadow.for_each_of_lanes(
        lanes, copies.reach.offsets, copies.bytes, area->bytes, [=](unsigned lane, ShadowCell& cell) {
          if ((load_from<std::uint64_t>(&cell.write) & Stamp::time_and_thread) == first.of_lane(lane).bits())
            visit(cell.write);
        });
  }

  Clock clock_;
  Completions completions_;
  std::deque<Seat> seats_;
  /// Those of the block that is running.
  Seat* seat_ = nullptr;
  Ordering* ordering_ = nullptr;
  Race doubted_;
};

}  // namespace

void watch_for_races(const Launch& launch, Watchers& watchers) {
  const bool searches_global = launch.settings.finds_global_races;
  const bool has_clusters = launch.cluster().count() > 1;
  std::vector topics{Topic::shared_memory, Topic::blocks, Topic::order};
  if (searches_global) {
    launch.memory.forget_accesses();
    topics.insert(topics.end(), {Topic::global_memory, Topic::undefined_values});
  } else if (launch.kernel.static_shared_bytes() + launch.dynamic_shared_bytes == 0) {
    return;
  }
  watchers.add(std::make_unique<Races>(searches_global || has_clusters, has_clusters), topics);
}

}  // namespace conformance::ptx
