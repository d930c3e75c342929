// Holds the accesses of bulk copies and wgmma against what came before them, and tells of the races in which
// they take part.
#pragma once

#include "ptx/machine/transfer.hpp"
#include "ptx/order/completions.hpp"
#include "ptx/order/proxy_fences.hpp"

namespace conformance::ptx {

/// For one access, which may be an ordinary one.
class AsyncComparison {
 public:
  AsyncComparison(const Access& access, Area& area, Ordering& ordering, Completions& completions)
      : access_(access), area_(area), ordering_(ordering), completions_(completions) {}

  /// For an earlier access that was asynchronous.
  bool races_with_work(Stamp earlier, bool earlier_writes, unsigned thread);
  bool is_settled(Completion completion) {
    Completion& known = settled_[completion % settled_.size()];
    if (known != completion && completions_.is_settled(completion, ordering_)) known = completion;
    return known == completion;
  }
  [[gnu::cold]] void report_race(Stamp earlier, bool earlier_writes, std::uint64_t offset,
                                 unsigned lane) const;

  // If the access itself is asynchronous.
  void read(const Reach& reach, ProxyFences& fences);
  void write(const Reach& reach, const Stored& stored);

 private:
  /// Neighbouring places mostly have the same writer and reader. These bits of stamps need no second look.
  struct Alike {
    std::uint64_t write = 0, compared = 0, read = 0;
    /// Whether that read stays in the cell beside this one.
    bool keeps_last = false;
  };
  static constexpr std::uint64_t none_alike = ~std::uint64_t{0};

  Stamp begin();
  [[gnu::noinline]] Alike check_cell(const ShadowCell& cell, Stamp own, std::uint64_t offset,
                                     ProxyFences& fences);
  bool races(Stamp earlier, bool earlier_writes, unsigned thread);
  /// Reports what is wrong with reading after that write, for each warp. Returns whether nothing is.
  bool check_write(Stamp write, std::uint64_t offset, ProxyFences& fences);
  bool lacks_fence(Stamp store, unsigned thread, ProxyFences& fences) const;
  bool is_of_own_block(Stamp earlier) const;
  const Instruction& instruction_of(Stamp stamp) const;
  std::string describe_own(unsigned lane) const;
  std::string describe_earlier(Stamp earlier) const;
  std::string why_unordered(Stamp work, bool writes, unsigned lane) const;
  [[gnu::cold]] void report_missing_fence(Stamp store, std::uint64_t offset) const;

  const Access& access_;
  Area& area_;
  Ordering& ordering_;
  Completions& completions_;
  /// The last answers: neighbouring places mostly have the same.
  struct Memo {
    Completion completion = 0;
    Mask asked = 0, ordered = 0;
  };
  std::array<Memo, 4> memos_{};
  std::array<Completion, 4> settled_{};
  std::uint64_t clean_write_ = 0;
};

}  // namespace conformance::ptx
