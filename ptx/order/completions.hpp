// Who knows that asynchronous work has ended: the threads that have waited for it, and all that come after
// one of them.
#pragma once

#include <deque>

#include "ptx/order/ordering.hpp"

namespace conformance::ptx {

class Completions {
 public:
  struct Witness {
    std::uint64_t block;
    unsigned warp;
    Mask lanes;
    std::uint32_t time;
  };
  struct Record {
    /// What the arrivals at a phase have released.
    Ordering::Released released;
    /// A barrier's following phase, whose end implies this one's.
    Completion next = 0;
    /// Of a product: when the last warp came to it.
    std::uint32_t begun = 0;
    /// Set if any work ends with this phase or an earlier one. Only then are its witnesses kept.
    bool has_work = false;
    /// That has started the last of its work.
    std::uint64_t block = 0;
    /// Of the barrier that a copy tells.
    std::uint32_t phase = 0;
    const Area* area = nullptr;
    std::uint64_t offset = 0;
    std::vector<Witness> witnesses;
  };

  Record& operator[](Completion completion);
  void note_work(const Asynchrony& asynchrony, const Block& block);
  void note_wait(Completion completion, const Warp& warp, Mask lanes, std::uint32_t time);
  /// Whether the block has met at a barrier since one of its threads has waited for it.
  bool is_settled(Completion completion, const Ordering& ordering) const;
  /// Whether the thread is sure to come after it.
  bool precedes(Completion completion, Ordering& ordering, unsigned thread);

 private:
  std::deque<Record> records_;
};

}  // namespace conformance::ptx
