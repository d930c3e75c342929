// The bytes that an access moves, shown to the watchers on their way.
#pragma once

#include <cstring>

#include "ptx/machine/access.hpp"

namespace conformance::ptx {

/// The bytes of all lanes, end to end.
struct Stored {
  static constexpr unsigned most_bytes = 16;
  using Bytes = std::array<std::byte, std::size_t{most_bytes} * warp_size>;

  alignas(64) Bytes values;
  /// From the values in the twin registers. They are set only with `has_differences`.
  alignas(64) Bytes differences;
  bool has_differences = false;
  /// By cp.async, until its thread has waited.
  bool is_in_flight = false;
};

/// What is undefined among the values that are read.
struct Undefined {
  /// Whether the area's differences are other than zero there.
  bool is_unwritten = false;
  /// The lanes that a watcher has doubted.
  Mask doubted = 0;
};

/// None for local memory and parameters.
inline std::span<Watcher* const> watchers_of(const Access& access, const Area& area) {
  if (!area.finds_races) return {};
  return access.warp.block.watchers.of(area.window == Window::shared ? Topic::shared_memory
                                                                     : Topic::global_memory);
}

/// The host's own prefetcher stops at the end of a page.
[[gnu::always_inline]] inline void look_ahead(const Reach& reach, unsigned bytes) {
  constexpr unsigned line = 64, ahead = 4096;
  const Area& area = *reach.area;
  if (!reach.is_dense() || area.window != Window::global) return;
  const std::uint64_t start = reach.offsets[0] + ahead;
  const auto fetch = [=](const std::byte* first) __attribute__((always_inline)) {
    for (unsigned at = 0; at < bytes * warp_size; at += line) __builtin_prefetch(first + start + at);
  };
  fetch(area.data);
  if (area.difference.may_be_set()) fetch(area.difference.data());
}

template <std::size_t Bytes>
[[gnu::always_inline]] inline bool is_any_set(const std::byte* bytes, const Reach& reach) {
  bytes += reach.offsets.start;
  const std::uint32_t* const steps = reach.offsets.steps.data();
  if (Bytes >= 4 && reach.pattern >= Pattern::dense_in_eights) {
    Words any{};
#pragma GCC unroll 4
    for (std::size_t lane = 0; lane < warp_size; lane += 8) {
#pragma GCC unroll 4
      for (std::size_t at = 0; at < 8 * Bytes; at += sizeof(Words))
        any |= load_from(bytes + steps[lane] + at);
    }
    return !is_zero(any);
  }
  std::uint64_t any = 0;
  const auto add = [&](const std::byte* own, auto count) {
    std::array<std::uint64_t, 2> words{};
    std::memcpy(words.data(), own, count);
    any |= words[0] | words[1];
  };
  constexpr std::integral_constant<std::size_t, Bytes> of_lane;
  if (reach.pattern == Pattern::scattered) {
    reach.offsets.for_each_step(reach.lanes,
                                [&](unsigned, std::uint32_t step) { add(bytes + step, of_lane); });
    return any != 0;
  }
#pragma GCC unroll 4
  for (std::size_t lane = 0; lane < warp_size; lane += 8) {
    if (Bytes >= 4 || reach.pattern == Pattern::alike_in_eights) {
      add(bytes + steps[lane], of_lane);
    } else {
      add(bytes + steps[lane], std::integral_constant<std::size_t, std::min<std::size_t>(8 * Bytes, 16)>{});
    }
  }
  return any != 0;
}

void note_doubted(const Access& access, const Reach& reach, const Watcher& watcher, Mask lanes);
/// Returns whether any is, since the host may have written them.
bool note_unwritten(const Access& access, const Reach& reach);

template <std::size_t Bytes>
[[gnu::always_inline]] inline Undefined begin_read_of(const Access& access, const Reach& reach) {
  Mask all_doubted = 0;
  const Area& area = *reach.area;
  for (Watcher* const watcher :
       access.use == Use::read ? watchers_of(access, area) : std::span<Watcher* const>{}) {
    if (const Mask doubted = watcher->read(access, reach)) [[unlikely]] {
      all_doubted |= doubted;
      note_doubted(access, reach, *watcher, doubted);
    }
  }
  look_ahead(reach, Bytes);
  if (area.difference.may_be_set() && is_any_set<Bytes>(area.difference.data(), reach)) [[unlikely]]
    return {note_unwritten(access, reach), all_doubted};
  return {false, all_doubted};
}

/// Call it, or the above, before the values reach any register.
Undefined begin_read(const Access& access, const Reach& reach);
void write(const Access& access, const Reach& reach, const Stored& stored);
/// Call it after each access.
inline void end_access(const Access& access, const Reach& reach) {
  if (access.instruction.strength.kind != Stamp::plain)
    access.warp.block.watchers.tell(Topic::order, &Watcher::signal, access, reach);
}

}  // namespace conformance::ptx
