// From the addresses of a warp's lanes to places in areas. Every access is held to its exact bounds and
// alignment here.
#pragma once

#include "ptx/machine/state.hpp"

namespace conformance::ptx {

using Addresses = std::array<std::uint64_t, warp_size>;

/// Those lanes of an access that lie in one area.
struct Reach {
  Area* area;
  Mask lanes;
  /// Whether every lane takes part, each just after the one before it.
  bool is_dense;
  /// Zero for a lane that takes no part.
  alignas(32) Addresses offsets;
};

enum class Use : std::uint8_t { read, write, update };

/// Of an access that runs beside its thread. Its `Reach` has pieces of the work in the place of lanes.
struct Asynchrony {
  Completion completion;
  /// That has started it.
  unsigned lane;
  /// Whether it sees ordinary stores only after fence.proxy.async.
  bool needs_proxy_fence = true;
  /// That tells of its completion, if any does.
  const Mbarrier* barrier = nullptr;
};

struct Access {
  const Instruction& instruction;
  Warp& warp;
  Space space;
  /// A power of two.
  unsigned bytes;
  Use use;
  const Asynchrony* asynchrony = nullptr;

  /// Generic addresses, from a register and an offset.
  void read_addresses(Slot base, std::uint64_t offset, Mask lanes, Addresses& addresses) const;
  /// The area of the first of `lanes`, and all of them that lie in it.
  void locate(const Addresses& addresses, Mask lanes, Reach& reach) const;

  template <class Visit>
  void for_each_area(Slot base, std::uint64_t offset, Mask lanes, Visit visit) const {
    alignas(32) Addresses addresses;
    read_addresses(base, offset, lanes, addresses);
    for (Reach reach; lanes != 0; lanes &= ~reach.lanes) {
      locate(addresses, lanes, reach);
      visit(reach);
    }
  }
  /// For one lane, at a generic address.
  std::pair<Area*, std::uint64_t> locate_one(std::uint64_t address, unsigned lane) const;
  /// For all the bytes of a bulk copy, which are aligned as this access is. `what` names the copy.
  std::pair<Area*, std::uint64_t> locate_stretch(std::uint64_t address, std::uint64_t count, unsigned lane,
                                                 std::string_view what) const;
};

/// Also names the block, if that is not the warp's own.
std::string describe(const Area& area, std::uint64_t offset, const Warp& warp);

}  // namespace conformance::ptx
