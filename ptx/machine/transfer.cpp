#include "ptx/machine/transfer.hpp"

#include <algorithm>
#include <atomic>

namespace conformance::ptx {
namespace {

std::optional<std::uint64_t> first_unwritten(const Reach& reach, unsigned bytes) {
  std::optional<std::uint64_t> first;
  for_each_lane(reach.lanes, [&](unsigned lane) {
    reach.area->forget_what_the_host_wrote(reach.offsets[lane], bytes);
    for (std::uint64_t at = reach.offsets[lane]; !first && at < reach.offsets[lane] + bytes; ++at) {
      if (reach.area->difference[at] != std::byte{0}) first = at;
    }
  });
  return first;
}

template <std::size_t Bytes>
[[gnu::always_inline]] inline void scatter(std::byte* to, const Reach& reach, const std::byte* from) {
  to += reach.offsets.start;
  if (reach.pattern < Pattern::dense_in_eights) {
    return reach.offsets.for_each_step(reach.lanes, [=](unsigned lane, std::uint32_t step) {
      std::memcpy(to + step, from + lane * Bytes, Bytes);
    });
  }
  const auto& steps = reach.offsets.steps;
  const std::array starts{to + steps[0], to + steps[8], to + steps[16], to + steps[24]};
#pragma GCC unroll 4
  for (std::size_t i = 0; i < eights; ++i) {
    // A longer memcpy would be a string instruction, which is slow to start.
#pragma GCC unroll 4
    for (std::size_t at = 0; at < 8 * Bytes; at += sizeof(Words))
      std::memcpy(starts[i] + at, from + 8 * i * Bytes + at, std::min(8 * Bytes, sizeof(Words)));
  }
}

template <std::size_t Bytes>
void land(const Reach& reach, const Stored& stored) {
  static constexpr Stored::Bytes none{};
  Area& area = *reach.area;
  look_ahead(reach, Bytes);
  const auto move = [&](const Reach& part) __attribute__((always_inline)) {
    scatter<Bytes>(area.data, part, stored.values.data());
    if (stored.has_differences ? !area.difference.empty() : area.difference.may_be_set())
      scatter<Bytes>(area.difference.to_change(), part,
                     (stored.has_differences ? stored.differences : none).data());
  };
  if (area.observer == nullptr) return move(reach);
  for_each_lane(reach.lanes, [&](unsigned lane) {
    move(Reach::of_one_place(area, reach.offsets[lane], 1U << lane));
    (*area.observer)();
  });
}

}  // namespace

void note_doubted(const Access& access, const Reach& reach, const Watcher& watcher, Mask lanes) {
  access.warp.begin_doubt({&access.instruction, reach.area, reach.offsets[first_of(lanes)], &watcher});
}

bool note_unwritten(const Access& access, const Reach& reach) {
  const std::optional<std::uint64_t> first = first_unwritten(reach, access.bytes);
  if (first) access.warp.begin_doubt({&access.instruction, reach.area, *first});
  return first.has_value();
}

Undefined begin_read(const Access& access, const Reach& reach) {
  static constexpr std::array by_size{begin_read_of<1>, begin_read_of<2>, begin_read_of<4>, begin_read_of<8>,
                                      begin_read_of<16>};
  return by_size[static_cast<std::size_t>(std::countr_zero(access.bytes))](access, reach);
}

void write(const Access& access, const Reach& reach, const Stored& stored) {
  if (stored.has_differences)
    access.warp.block.watchers.tell(Topic::undefined_values, &Watcher::store_undefined, access, reach,
                                    stored);
  for (Watcher* const watcher : watchers_of(access, *reach.area)) watcher->write(access, reach, stored);
  if (reach.area->is_shared_with_host)
    std::atomic_ref(reach.area->was_written).store(true, std::memory_order_relaxed);
  static constexpr std::array by_size{land<1>, land<2>, land<4>, land<8>, land<16>};
  by_size[static_cast<std::size_t>(std::countr_zero(access.bytes))](reach, stored);
}

}  // namespace conformance::ptx
