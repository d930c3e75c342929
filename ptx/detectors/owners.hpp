// Which thread each piece of an area belongs to in one launch, and what the area held before. Cores share it.
#pragma once

#include <atomic>
#include <memory>

#include "ptx/machine/access.hpp"

namespace conformance::ptx {

class Owners {
 public:
  /// A launch must have fewer threads, counted in whole warps.
  static constexpr std::uint64_t most_threads = (std::uint64_t{1} << 31) - 3;

  explicit Owners(Area& area);
  Owners(const Owners&) = delete;
  Owners& operator=(const Owners&) = delete;
  ~Owners();

  /// Before the access. Returns false if some piece is then written, and reached by two threads.
  bool claim(const Access& access, const Reach& reach);
  /// Gives the area back what it had. No core may be running.
  void undo();

 private:
  struct Page;

  Page& locked_page(std::uint64_t address, unsigned bytes, bool writes);

  Area& area_;
  /// By the pages of its addresses, which no access straddles. Untouched entries take no memory.
  std::unique_ptr<Page*[], void (*)(void*)> pages_;  // NOLINT(modernize-avoid-c-arrays)
  /// Of a list of all that have been made.
  std::atomic<Page*> latest_ = nullptr;
};

}  // namespace conformance::ptx
