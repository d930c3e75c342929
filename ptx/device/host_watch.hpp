// While the program's own code runs, closes the pages in which a detector wants to see its accesses.
#pragma once

#include "ptx/detectors/stream_races.hpp"
#include "ptx/detectors/unwritten_on_host.hpp"
#include "ptx/device/heap.hpp"

namespace conformance::ptx {

class HostWatch {
 public:
  HostWatch(GlobalMemory& memory, Heap& heap, StreamRaces& races, Findings& findings)
      : unwritten(findings), memory_(memory), heap_(heap), races_(races) {}

  /// `clock` has what that code is known to follow, and must last until the pages are opened again.
  void close_pages(const VectorClock& clock);
  bool judge(const HostAccess& access);

  UnwrittenOnHost unwritten;

 private:
  GlobalMemory& memory_;
  Heap& heap_;
  StreamRaces& races_;
  const VectorClock* clock_ = nullptr;
  std::uint64_t accesses_ = 0;
};

}  // namespace conformance::ptx
