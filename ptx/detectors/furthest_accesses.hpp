// For launches of which only the first and last blocks run: tells a grid that is too small for its tensors.
//
// The last block of a grid that fits reaches each tensor's end. If blocks loop over the tensor instead, the
// first ones go round once more, and get further than the last. So a tensor is cut short if the very last
// block gets furthest, and still not to its end.
#pragma once

#include "ptx/machine/access.hpp"

namespace conformance::ptx {

class FurthestAccesses {
 public:
  struct Shortfall {
    /// Such as "norm.cu:41".
    std::string line;
    bool writes;
    std::uint64_t reached, bytes;
  };

  /// The launch must run on one core.
  void watch(Watchers& watchers);
  /// Over all launches so far.
  std::vector<Shortfall> shortfalls() const;

 private:
  class Listener;
  struct Furthest {
    Shortfall access{};
    bool is_of_last_block = false;
  };

  /// By the area's address, and whether it is written.
  std::map<std::pair<std::uint64_t, bool>, Furthest> furthest_;
};

}  // namespace conformance::ptx
