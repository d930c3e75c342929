// Finds two accesses to one place, of which one changes it, that nothing orders.
#pragma once

#include "ptx/machine/access.hpp"

namespace conformance::ptx {

class RaceDetector {
 public:
  RaceDetector(const Access& access, Area& area);

  static bool watches(const Access& access, const Area& area) {
    return area.finds_races &&
           (area.window == Window::shared || access.warp.block.launch.settings.finds_global_races);
  }

  void read(const Reach& reach);
  /// `changed` has a bit for each byte that gets another value. Threads may well write one value to one
  /// place.
  void write(unsigned lane, std::uint64_t offset, std::uint32_t changed, bool is_asynchronous = false);

 private:
  void read(unsigned lane, std::uint64_t offset);
  /// 0 if it plainly precedes, then 1 for this warp, 2 for this block and 3 for any other.
  unsigned distance(Stamp earlier, unsigned thread) const;
  bool conflicts(Stamp earlier, bool earlier_writes, bool writes, unsigned thread) const;
  bool is_between_copies(Stamp earlier, bool earlier_writes, bool writes) const;
  void report_race(Stamp earlier, bool earlier_writes, bool writes, unsigned lane,
                   std::uint64_t offset) const;
  Stamp stamp_of(unsigned lane) const;

  const Access& access_;
  Area& area_;
  const Ordering& ordering_;
  bool is_global_;
  Stamp own_;
  /// In global memory, a stamp from before this time may be another block's.
  std::uint32_t own_since_;
  std::uint32_t settled_before_;
};

/// The copies of these lanes have landed, apart from each one's latest groups.
void await_copies(Warp& warp, Mask lanes, std::optional<std::uint32_t> groups_left);

}  // namespace conformance::ptx
