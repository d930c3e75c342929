// What the race detectors keep beside each piece of memory: who wrote it last, and who has read it.
#pragma once

#include <array>

#include "ptx/memory/paged_cells.hpp"

namespace conformance::ptx {

/// Stands for the end of some asynchronous work, or of one phase of a barrier. Zero is none.
using Completion = std::uint32_t;

/// One thread's access.
struct Stamp {
  enum Kind : std::uint8_t {
    plain,
    is_volatile,
    atomic,
    exchange,
    /// Code loops on this, from a first guess that it reads plainly.
    compare_and_swap,
    /// Several threads have written this value, so any of them may read it. Among the reads it is a store
    /// that has changed nothing, and so meets only those that do.
    agreed,
    /// Among the reads: a write that an atomic has followed, and that other threads may still race with.
    displaced,
    /// By a copy or a product that runs beside its thread. In the place of a time it has its `Completion`.
    asynchronous,
  };
  /// The time of a copy by cp.async until its thread has waited for it.
  static constexpr std::uint32_t in_flight = ~0U;
  static constexpr unsigned instruction_bits = 19;

  /// Zero if there has been no access.
  std::uint32_t time = 0;
  std::uint32_t thread : 10 = 0;
  std::uint32_t kind : 3 = plain;
  std::uint32_t instruction : instruction_bits = 0;

  /// As one word, since the host could not load that from its parts until they have reached its cache.
  static Stamp of(std::uint64_t time, std::uint64_t thread, Kind kind, std::uint64_t instruction) {
    return std::bit_cast<Stamp>(time | thread << 32 | std::uint64_t{kind} << 42 | instruction << 45);
  }
  /// For that of a warp's first lane.
  Stamp of_lane(unsigned lane) const { return std::bit_cast<Stamp>(bits() | std::uint64_t{lane} << 32); }
  std::uint64_t bits() const { return std::bit_cast<std::uint64_t>(*this); }
  /// Those of `bits` that neighbouring places mostly have in common.
  static constexpr std::uint64_t but_thread = ~(std::uint64_t{1023} << 32);
  static constexpr std::uint64_t time_and_thread = (std::uint64_t{1} << 42) - 1;
  Stamp as(Kind other) const {
    Stamp stamp = *this;
    stamp.kind = other;
    return stamp;
  }
  /// For one among the reads.
  bool is_of_write() const { return kind == agreed || kind == displaced; }
  bool is_strong() const { return kind != plain && kind != agreed && kind != asynchronous; }
};

/// Within one launch.
struct ShadowCell {
  Stamp write;
  /// The last, and the earlier access that is least likely to be ordered before a write.
  std::array<Stamp, 2> reads;
};
using Shadow = PagedCells<ShadowCell>;

/// Among launches and copies. detectors/stream_races.cpp says what the numbers stand for.
struct HistoryCell {
  std::uint32_t writes = 0, reads = 0;
  bool operator==(const HistoryCell&) const = default;
};
using History = PagedCells<HistoryCell>;

}  // namespace conformance::ptx
