// A note for each piece of an area. Pages that nothing has touched take no memory.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace conformance::ptx {

/// A page's cells are as large as its smallest access so far.
template <class Cell>
class PagedCells {
  struct Page;

 public:
  static constexpr std::size_t page_bytes = 4096;

  /// Those of an access whose size is a power of two, in an area of `area_bytes`.
  std::span<Cell> of_access(std::uint64_t offset, unsigned bytes, std::uint64_t area_bytes) {
    return within_page(offset, bytes, bytes, area_bytes);
  }

  /// The cells of a warp's lanes, where all lie in one page that has cells of their size.
  template <unsigned Bytes>
  class OfLanes {
   public:
    template <class Offsets>
    [[gnu::always_inline]] OfLanes(PagedCells& all, std::uint32_t lanes, const Offsets& offsets) {
      const std::size_t number = offsets[static_cast<unsigned>(std::countr_zero(lanes))] / page_bytes;
      if (number >= all.pages_.size() || all.pages_[number].shift != std::countr_zero(Bytes) ||
          !offsets.lie_within(lanes, page_bytes))
        return;
      cells_ = reinterpret_cast<std::byte*>(all.pages_[number].cells.data());
      const auto skew = static_cast<std::uint32_t>(offsets.start - number * page_bytes);
      for (std::size_t lane = 0; lane < places_.size(); ++lane)
        places_[lane] = (offsets.steps[lane] + skew) / Bytes * std::uint32_t{sizeof(Cell)};
    }

    bool empty() const { return cells_ == nullptr; }
    Cell& operator[](unsigned lane) const { return *reinterpret_cast<Cell*>(cells_ + places_[lane]); }

   private:
    std::byte* cells_ = nullptr;
    alignas(32) std::array<std::uint32_t, 32> places_;
  };

  /// The same as `of_access`, for many. `visit` gets each lane with each of its cells.
  template <class Offsets, class Visit>
  [[gnu::always_inline]] void for_each_of_lanes(std::uint32_t lanes, const Offsets& offsets, unsigned bytes,
                                                std::uint64_t area_bytes, Visit visit) {
    constexpr unsigned usual_bytes = 16;
    if (lanes == 0) return;
    if (bytes == usual_bytes) {
      const OfLanes<usual_bytes> cells(*this, lanes, offsets);
      if (!cells.empty())
        return offsets.for_each_step(lanes, [&](unsigned lane, std::uint32_t)
                                                __attribute__((always_inline)) { visit(lane, cells[lane]); });
    }
    for (; lanes != 0; lanes &= lanes - 1) {
      const auto lane = static_cast<unsigned>(std::countr_zero(lanes));
      for (Cell& cell : of_access(offsets[lane], bytes, area_bytes)) visit(lane, cell);
    }
  }

  /// Calls `visit` with each cell of any stretch, and the offset at which that cell starts.
  template <class Visit>
  void for_each(std::uint64_t offset, std::uint64_t bytes, std::uint64_t area_bytes, Visit visit) {
    for (const std::uint64_t end = offset + bytes; offset < end;) {
      const auto own = static_cast<unsigned>(std::min(end - offset, page_bytes - offset % page_bytes));
      const unsigned grain = 1U << std::countr_zero(offset | own);
      const std::span<Cell> cells = within_page(offset, own, grain, area_bytes);
      const unsigned shift = pages_[offset / page_bytes].shift;
      for (std::size_t i = 0; i < cells.size(); ++i) visit(cells[i], offset + (i << shift));
      offset += own;
    }
  }

  /// The cells that a stretch within one page touches, as they are.
  std::span<const Cell> peek(std::uint64_t offset, std::uint64_t bytes) const {
    if (offset / page_bytes >= pages_.size() || pages_[offset / page_bytes].cells.empty()) return {};
    const Page& page = pages_[offset / page_bytes];
    const std::size_t first = offset % page_bytes >> page.shift;
    return std::span(page.cells)
        .subspan(first, ((offset % page_bytes + bytes - 1) >> page.shift) - first + 1);
  }

  void clear() { pages_ = {}; }

  /// For many accesses of one size, with no other use of the cells between them.
  class Finder {
   public:
    Finder(PagedCells& cells, unsigned bytes)
        : pages_(cells.pages_), shift_(static_cast<unsigned>(std::countr_zero(bytes))) {}

    /// Null unless that page has cells of this size.
    Cell* only_cell_at(std::uint64_t offset) const {
      const std::size_t number = offset / page_bytes;
      if (number >= pages_.size() || pages_[number].shift != shift_) return nullptr;
      return &pages_[number].cells[offset % page_bytes >> shift_];
    }

   private:
    std::span<Page> pages_;
    unsigned shift_;
  };

 private:
  struct Page {
    /// The logarithm of a cell's bytes. At first no access is as large.
    unsigned shift = 31;
    std::vector<Cell> cells;
  };

  std::span<Cell> within_page(std::uint64_t offset, unsigned bytes, unsigned grain,
                              std::uint64_t area_bytes) {
    const std::size_t number = offset / page_bytes;
    if (number >= pages_.size() || grain >> pages_[number].shift == 0) [[unlikely]]
      refine(number, grain, area_bytes);
    Page& page = pages_[number];
    const std::size_t first = offset % page_bytes >> page.shift;
    // In an area that starts misaligned, an access may reach into the next page.
    return {page.cells.data() + first, std::min<std::size_t>(bytes >> page.shift, page.cells.size() - first)};
  }

  [[gnu::noinline]] void refine(std::size_t number, unsigned grain, std::uint64_t area_bytes) {
    if (number >= pages_.size()) pages_.resize(number + 1);
    Page& page = pages_[number];
    const auto shift = static_cast<unsigned>(std::countr_zero(grain));
    std::vector<Cell> finer(
        (std::min<std::uint64_t>(page_bytes, area_bytes - number * page_bytes) + grain - 1) >> shift);
    for (std::size_t i = 0; i < finer.size() && !page.cells.empty(); ++i)
      finer[i] = page.cells[i >> (page.shift - shift)];
    page = {shift, std::move(finer)};
  }

  std::vector<Page> pages_;
};

}  // namespace conformance::ptx
