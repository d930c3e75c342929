// A block's shared memory is gone once it has exited, so every copy to it, and every access by another block
// of its cluster, must come before that.
#pragma once

#include <map>

#include "ptx/order/completions.hpp"

namespace conformance::ptx {

/// Of one block.
class EarlyExits {
 public:
  void clear() { visits_.clear(); }
  /// For an access to its memory by another block.
  void note(const Access& access, const Reach& reach, std::uint32_t time);
  void check_exit(const Block& block, Ordering& ordering, Completions& completions) const;

 private:
  struct Visit {
    const Warp* warp;
    const Instruction* instruction;
    Use use;
    /// Those of the access. With a completion, the one that has started it.
    Mask lanes;
    std::uint32_t time;
    Completion completion;
    const Area* area;
    std::uint64_t offset;
  };
  static void report_visit(const Visit& visit);

  /// The last of each warp's instructions, by the warp's rank and index.
  std::map<std::tuple<std::uint32_t, unsigned, const Instruction*>, Visit> visits_;
};

}  // namespace conformance::ptx
