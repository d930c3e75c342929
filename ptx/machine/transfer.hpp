// The bytes that an access moves, shown to the detectors on their way.
#pragma once

#include <cstring>

#include "ptx/machine/races.hpp"

namespace conformance::ptx {

/// What one lane stores, and how its twin's value differs from that.
struct Packet {
  static constexpr unsigned most_bytes = 16;
  alignas(most_bytes) std::array<std::byte, most_bytes> value{};
  alignas(most_bytes) std::array<std::byte, most_bytes> difference{};
};

/// Call it before the values reach any register. Returns whether any of them comes from unwritten memory.
bool begin_read(const Access& access, const Reach& reach);

class Writer {
 public:
  Writer(const Access& access, Area& area);

  /// Whether its stores need only move their bytes, and clear their differences.
  bool is_unwatched() const { return !finds_races_ && !access_.warp.has_twin && area_.observer == nullptr; }
  void write(unsigned lane, std::uint64_t offset, const Packet& packet, bool is_asynchronous = false);

 private:
  template <unsigned Bytes>
  void write_sized(unsigned lane, std::uint64_t offset, const Packet& packet, bool is_asynchronous);
  void check_is_written(unsigned lane, std::uint64_t offset, const Packet& packet) const;

  const Access& access_;
  Area& area_;
  bool finds_races_;
  RaceDetector races_;
};

}  // namespace conformance::ptx
