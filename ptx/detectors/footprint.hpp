// The elements of an area that some accesses of one size have reached, a bit for each.
#pragma once

#include <memory>

#include "ptx/machine/reach.hpp"

namespace conformance::ptx {

class Footprint {
 public:
  Footprint(const Area& area, unsigned bytes);

  void add(const Reach& reach) {
    reach.for_each_stretch(1U << shift_, [this](std::uint64_t offset, std::uint64_t bytes) {
      set((offset + skew_) >> shift_, bytes >> shift_);
    });
  }
  /// Leaves the other one empty.
  void take(Footprint& other);
  /// The offset and the bytes of each, in their order.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> stretches() const;

 private:
  static constexpr std::size_t words_of_chunk = 128;
  using Chunk = std::array<std::uint64_t, words_of_chunk>;

  void set(std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t own = 0; count > 0; first += own, count -= own) {
      own = std::min(count, 64 - first % 64);
      std::unique_ptr<Chunk>& chunk = chunks_[first / 64 / words_of_chunk];
      if (!chunk) [[unlikely]]
        chunk = std::make_unique<Chunk>();
      (*chunk)[first / 64 % words_of_chunk] |= ~std::uint64_t{0} >> (64 - own) << first % 64;
    }
  }

  /// An area may start within an element.
  unsigned skew_, shift_;
  std::vector<std::unique_ptr<Chunk>> chunks_;
};

}  // namespace conformance::ptx
