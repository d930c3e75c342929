// A kernel that starts early may see none of its predecessor's stores until it waits. Kernels run one after
// another here, so those stores are taken back when it starts, and made again when it waits.
#pragma once

#include <vector>

#include "device/runtime/runtime.hpp"

namespace conformance::emulator {

class LateStores {
 public:
  /// Ahead of the first predecessor. With no spans, nothing is late from now on.
  void watch(std::vector<Span> spans);
  /// What has been stored so far is there for all to see.
  void settle() { before_last_.clear(); }

  void begin_launch(bool starts_early);
  bool are_withheld() const { return !stale_.empty(); }
  void land();

 private:
  std::vector<std::byte> contents() const;

  std::vector<Span> spans_;
  /// The spans' bytes, end to end, as the last launch was meant to find them.
  std::vector<std::byte> before_last_;
  /// What it was given in their place.
  std::vector<std::byte> stale_;
};

}  // namespace conformance::emulator
