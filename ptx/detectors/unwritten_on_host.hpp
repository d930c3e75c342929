// Finds host code that reads what no kernel has written. A copy of such bytes is no fault, since a program
// may fetch a whole buffer and look only at the part that was filled.
#pragma once

#include <map>

#include "ptx/host/host_stack.hpp"
#include "ptx/host/page_traps.hpp"
#include "ptx/machine/finding.hpp"
#include "ptx/memory/area.hpp"

namespace conformance::ptx {

/// On the host, unwritten bytes are known by the poison that they hold.
class UnwrittenOnHost {
 public:
  explicit UnwrittenOnHost(Findings& findings) : findings_(findings) {}

  /// After a copy from `source` to memory of the host's. `origin` is where that was asked for.
  void receive(std::byte* to, const Area& source, std::uint64_t offset, std::uint64_t bytes,
               const HostStack* origin);
  /// After a copy from pageable memory, which may bring such bytes back.
  void give_back(Area& target, std::uint64_t offset, std::uint64_t bytes) const;
  /// After the device has written to pinned or managed memory.
  void survey(Area& area);

  /// The start of each that is worth watching.
  std::vector<std::uintptr_t> pages();
  /// Returns whether that page still is.
  bool judge(const HostAccess& access);

 private:
  struct Page {
    /// From its first unwritten byte to its last.
    std::uintptr_t start, end;
    /// Of the first, in the device's memory.
    std::string place;
    const HostStack* origin;
    std::uint64_t age;
    /// Whether it may be the padding of structures, which is loaded and saved along with their members.
    bool may_be_padding;
  };

  /// Watches the first and the last pages with such bytes, which is where a loop over them arrives.
  void watch(std::uintptr_t address, const Area& source, std::uint64_t offset, std::uint64_t bytes,
             const HostStack* origin);

  Findings& findings_;
  std::map<std::uintptr_t, Page> pages_;
  std::uint64_t watched_ = 0;
  bool has_received_ = false;
};

}  // namespace conformance::ptx
