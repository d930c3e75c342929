// For each piece of memory, who wrote it last and who has read it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace conformance::ptx {

struct Stamp {
  enum Kind : std::uint8_t {
    plain,
    is_volatile,
    atomic,
    /// Code loops on this, from a first guess that it reads plainly.
    compare_and_swap,
    /// Several threads have written this value, so any of them may read it.
    agreed,
  };
  /// The time of an asynchronous copy until its thread has waited for it.
  static constexpr std::uint32_t in_flight = ~0U;
  static constexpr unsigned instruction_bits = 19;

  /// Zero if there has been no access.
  std::uint32_t time = 0;
  std::uint32_t thread : 10 = 0;
  std::uint32_t kind : 3 = plain;
  std::uint32_t instruction : instruction_bits = 0;

  bool is_strong() const { return kind != plain && kind != agreed; }
};

class Shadow {
 public:
  struct Cell {
    Stamp write;
    /// The last, and the earlier one that is least likely to be ordered before a write.
    std::array<Stamp, 2> reads;
  };

  /// Those of an aligned access in an area of `area_bytes`. A page's cells are as large as its smallest
  /// access so far.
  std::span<Cell> cells(std::uint64_t offset, unsigned bytes, std::uint64_t area_bytes) {
    const std::size_t number = offset / page_bytes;
    if (number >= pages_.size() || bytes >> pages_[number].shift == 0) [[unlikely]]
      refine(number, bytes, area_bytes);
    Page& page = pages_[number];
    const std::size_t first = offset % page_bytes >> page.shift;
    // In an area that starts misaligned, an access may reach into the next page.
    return {page.cells.data() + first, std::min<std::size_t>(bytes >> page.shift, page.cells.size() - first)};
  }
  void clear() { pages_ = {}; }

 private:
  static constexpr std::size_t page_bytes = 4096;
  struct Page {
    /// The logarithm of a cell's bytes. At first no access is as large.
    unsigned shift = 31;
    std::vector<Cell> cells;
  };

  void refine(std::size_t number, unsigned bytes, std::uint64_t area_bytes);

  std::vector<Page> pages_;
};

}  // namespace conformance::ptx
