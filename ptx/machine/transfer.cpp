#include "ptx/machine/transfer.hpp"

#include <algorithm>
#include <atomic>

namespace conformance::ptx {
namespace {

template <class Word>
bool is_any_set(const std::byte* bytes, const Reach& reach, unsigned words) {
  Word any = 0;
  if (reach.is_dense) {
    const auto* const run = reinterpret_cast<const Word*>(bytes + reach.offsets[0]);
    for (unsigned i = 0; i < words * warp_size; ++i) any |= run[i];
  } else {
    for_each_lane(reach.lanes, [&](unsigned lane) {
      const auto* const own = reinterpret_cast<const Word*>(bytes + reach.offsets[lane]);
      any |= own[0] | own[words - 1];
    });
  }
  return any != 0;
}

bool has_difference(const Reach& reach, unsigned bytes) {
  const std::byte* const difference = reach.area->difference.data();
  switch (bytes) {
    case 1:
      return is_any_set<std::uint8_t>(difference, reach, 1);
    case 2:
      return is_any_set<std::uint16_t>(difference, reach, 1);
    case 4:
      return is_any_set<std::uint32_t>(difference, reach, 1);
    default:
      return is_any_set<std::uint64_t>(difference, reach, bytes / 8);
  }
}

/// Null for local memory and parameters, which nobody watches.
const std::vector<Watcher*>* watchers_of(const Access& access, const Area& area) {
  if (!area.finds_races) return nullptr;
  return &access.warp.block.watchers.of(area.window == Window::shared ? Topic::shared_memory
                                                                      : Topic::global_memory);
}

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

template <unsigned Bytes>
void land(const Reach& reach, const Stored& stored) {
  Area& area = *reach.area;
  std::byte* const difference = area.difference.empty() ? nullptr : area.difference.data();
  const auto move = [&](unsigned lane, auto bytes) {
    const std::uint64_t offset = reach.offsets[lane];
    std::memcpy(area.data + offset, &stored.values[std::size_t{lane} * Bytes], bytes);
    if (difference == nullptr) return;
    stored.has_differences
        ? std::memcpy(difference + offset, &stored.differences[std::size_t{lane} * Bytes], bytes)
        : std::memset(difference + offset, 0, bytes);
  };
  constexpr std::integral_constant<std::size_t, Bytes> of_lane;
  if (area.observer != nullptr) {
    for_each_lane(reach.lanes, [&](unsigned lane) {
      move(lane, of_lane);
      (*area.observer)();
    });
  } else if (reach.is_dense) {
    move(0, std::integral_constant<std::size_t, std::size_t{Bytes} * warp_size>{});
  } else {
    for_each_lane(reach.lanes, [&](unsigned lane) { move(lane, of_lane); });
  }
}

}  // namespace

Undefined begin_read(const Access& access, const Reach& reach) {
  Warp& warp = access.warp;
  Undefined undefined;
  if (const auto* watchers = access.use == Use::read ? watchers_of(access, *reach.area) : nullptr) {
    for (Watcher* const watcher : *watchers) {
      if (const Mask doubted = watcher->read(access, reach)) [[unlikely]] {
        undefined.doubted |= doubted;
        warp.begin_doubt({&access.instruction, reach.area, reach.offsets[first_of(doubted)], watcher});
      }
    }
  }
  if (reach.area->difference.empty() || !has_difference(reach, access.bytes)) return undefined;
  const std::optional<std::uint64_t> first = first_unwritten(reach, access.bytes);
  if (first) warp.begin_doubt({&access.instruction, reach.area, *first});
  undefined.is_unwritten = first.has_value();
  return undefined;
}

void write(const Access& access, const Reach& reach, const Stored& stored) {
  if (stored.has_differences)
    access.warp.block.watchers.tell(Topic::undefined_values, &Watcher::store_undefined, access, reach,
                                    stored);
  if (const auto* watchers = watchers_of(access, *reach.area)) {
    for (Watcher* const watcher : *watchers) watcher->write(access, reach, stored);
  }
  if (reach.area->is_shared_with_host)
    std::atomic_ref(reach.area->was_written).store(true, std::memory_order_relaxed);
  static constexpr std::array by_size{land<1>, land<2>, land<4>, land<8>, land<16>};
  by_size[static_cast<std::size_t>(std::countr_zero(access.bytes))](reach, stored);
}

}  // namespace conformance::ptx
