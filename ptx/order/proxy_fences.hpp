// Bulk copies and wgmma reach memory by another way than ordinary stores do. They see such a store only if a
// fence.proxy.async lies between the two, in the storing thread, in their own, or in any other.
#pragma once

#include <deque>

#include "ptx/order/ordering.hpp"

namespace conformance::ptx {

/// Of one block.
class ProxyFences {
 public:
  void clear();
  void add(Ordering& ordering, unsigned warp, Mask lanes, Window window);
  /// Whether one comes after this store of the block's, and before the thread.
  bool separate(Ordering& ordering, Stamp store, Window window, unsigned thread);

 private:
  struct Fence {
    Window window;
    Ordering::Knowledge knowledge;
  };
  /// Neighbouring places were mostly stored at one time.
  struct Memo {
    std::uint32_t time = 0;
    Window window{};
    unsigned reader = 0;
    /// By warp.
    std::array<Mask, warp_size> storers{};
  };

  std::deque<Fence> fences_;
  /// Stores before this count as fenced, since the fences of that time are gone.
  std::uint32_t forgotten_before_ = 0;
  std::array<Memo, 16> memos_{};
};

}  // namespace conformance::ptx
