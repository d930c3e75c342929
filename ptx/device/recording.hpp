// What one launch has done to global memory, so that the same launch on the same bytes need not be
// interpreted.
#pragma once

#include "ptx/detectors/stream_races.hpp"

namespace conformance::ptx {

struct Recording {
  /// Its stretches, end to end.
  struct Contents {
    std::vector<std::byte> values, differences;
  };
  /// For one area.
  struct Part {
    std::uint64_t address, bytes;
    bool has_differences, is_scratch;
    /// The offset and the bytes of each that was read or written. What a write replaces counts too, since a
    /// write that changes nothing is no race.
    std::vector<std::pair<std::uint64_t, std::uint64_t>> stretches{};
    Contents before{}, after{};
    /// Those that write come first.
    std::vector<StreamRaces::Trail> trails{};

    bool is_written() const { return !trails.empty() && trails.front().use != Use::read; }
  };

  const Kernel* kernel;
  std::vector<Part> parts{};
  bool releases_successor = false;
  std::vector<Findings::Tally> findings{};

  /// Returns false, and does nothing, unless memory is as it was and no other work can race with this.
  /// `races` may be null.
  bool replay(GlobalMemory& memory, StreamRaces* races, Findings& all_findings) const;
  std::uint64_t size_in_bytes() const;
};

}  // namespace conformance::ptx
