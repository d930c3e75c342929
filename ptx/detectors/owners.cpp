#include "ptx/detectors/owners.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace conformance::ptx {
namespace {

constexpr std::uint64_t page_bytes = 4096;

// A mark is zero, or twice the number of a thread, from 1, and then whether that has written.
constexpr std::uint32_t of_several = ~1U;
/// As if they all were one thread.
constexpr std::uint32_t of_atomics = ~2U;

/// Sets a bit of `conflicts` if the mark is another's, and either writes. Takes numbers or vectors.
template <class Marks>
Marks marked(Marks before, Marks own, Marks& conflicts) {
  const auto is_anothers = (before != 0) & ((before ^ own) > 1);
  conflicts |= is_anothers ? (before | own) & 1 : Marks{};
  return is_anothers ? Marks{} + of_several : before | own;
}

/// Fresh memory repeats one word, which is all that is kept of it.
class SavedBytes {
 public:
  void save(std::span<const std::byte> bytes) {
    constexpr std::size_t word = 4;
    const bool repeats =
        bytes.size() > word && std::memcmp(bytes.data(), bytes.data() + word, bytes.size() - word) == 0;
    kept_.assign(bytes.begin(), repeats ? bytes.begin() + word : bytes.end());
  }
  void restore(std::span<std::byte> bytes) const {
    for (std::size_t at = 0; at < bytes.size(); at += kept_.size())
      std::memcpy(&bytes[at], kept_.data(), std::min(kept_.size(), bytes.size() - at));
  }

 private:
  boost::container::small_vector<std::byte, 4> kept_;
};

}  // namespace

struct Owners::Page {
  /// Of its part of the area.
  std::uint64_t offset, bytes;
  Page* earlier = nullptr;
  std::atomic<bool> is_locked = false;
  bool is_saved = false;
  /// The logarithm of the bytes that a mark stands for, which are those of its smallest access so far.
  unsigned shift = 31;
  std::vector<std::uint32_t> marks{};
  SavedBytes values{}, differences{};

  void unlock() { is_locked.store(false, std::memory_order_release); }
};

Owners::Owners(Area& area)
    : area_(area),
      pages_(static_cast<Page**>(std::calloc(area.bytes / page_bytes + 2, sizeof(void*))), std::free) {
  if (!pages_) throw std::bad_alloc();
}

Owners::~Owners() {
  for (const Page* page = latest_; page != nullptr;) delete std::exchange(page, page->earlier);
}

Owners::Page& Owners::locked_page(std::uint64_t address, unsigned bytes, bool writes) {
  const std::atomic_ref entry(pages_[address / page_bytes - area_.address / page_bytes]);
  Page* page = entry.load(std::memory_order_acquire);
  if (page == nullptr) [[unlikely]] {
    const std::uint64_t start = std::max(address / page_bytes * page_bytes, area_.address);
    const std::uint64_t end = std::min((address / page_bytes + 1) * page_bytes, area_.address + area_.bytes);
    auto* const fresh = new Page{start - area_.address, end - start};
    fresh->earlier = latest_.exchange(fresh);
    if (entry.compare_exchange_strong(page, fresh)) page = fresh;
  }
  while (page->is_locked.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  if (const auto shift = static_cast<unsigned>(std::countr_zero(bytes)); shift < page->shift) [[unlikely]] {
    std::vector<std::uint32_t> finer(page_bytes >> shift);
    for (std::size_t i = 0; i < finer.size() && !page->marks.empty(); ++i)
      finer[i] = page->marks[i >> (page->shift - shift)];
    page->marks = std::move(finer);
    page->shift = shift;
  }
  if (writes && !page->is_saved) [[unlikely]] {
    page->values.save({area_.data + page->offset, page->bytes});
    if (!area_.difference.empty()) page->differences.save({&area_.difference[page->offset], page->bytes});
    page->is_saved = true;
  }
  return *page;
}

bool Owners::claim(const Access& access, const Reach& reach) {
  const Warp& warp = access.warp;
  const std::uint32_t writes = access.use != Use::read ? 1 : 0;
  // A bulk copy runs beside its thread, and so counts as no thread's own.
  const bool is_of_threads = access.asynchrony == nullptr;
  const std::uint64_t first_thread = warp.block.number * warp.block.warps.size() * warp_size + warp.thread(0);
  const bool is_atomic = access.instruction.strength.kind != Stamp::plain;
  const std::uint32_t first_mark =
      is_atomic ? of_atomics : static_cast<std::uint32_t>(2 * (first_thread + 1)) + writes;
  const std::uint32_t step = is_atomic ? 0 : 2;
  const unsigned bytes = access.bytes;
  const std::uint64_t start = area_.address + reach.offsets.start;
  std::uint32_t conflicts = 0;
  for (Mask lanes = reach.lanes; lanes != 0;) {
    const std::uint64_t first = start + reach.offsets.steps[first_of(lanes)];
    Page& page = locked_page(first, bytes, writes != 0);
    const unsigned shift = page.shift;
    std::uint32_t* const marks = page.marks.data();
    if (reach.is_dense() && lanes == all_lanes && bytes >> shift == 1 &&
        first % page_bytes + std::uint64_t{bytes} * warp_size <= page_bytes) {
      Words of_lanes{};
      for (unsigned lane = 0; lane < warp_size; lane += 8) {
        std::uint32_t* const own = &marks[(first % page_bytes >> shift) + lane];
        store_at(own, marked(load_from(own), step * (first_eight + lane) + first_mark, of_lanes));
      }
      conflicts |= union_of(of_lanes);
      lanes = 0;
    }
    for (; lanes != 0; lanes &= lanes - 1) {
      const std::uint64_t address = start + reach.offsets.steps[first_of(lanes)];
      if (address / page_bytes != first / page_bytes) break;
      for (std::uint32_t& mark : std::span(&marks[address % page_bytes >> shift], bytes >> shift)) {
        if (is_of_threads) {
          mark = marked(mark, first_mark + step * first_of(lanes), conflicts);
        } else {
          conflicts |= writes != 0 ? mark : mark & 1;
          mark = of_several | writes;
        }
      }
    }
    page.unlock();
  }
  return conflicts == 0;
}

void Owners::undo() {
  for (const Page* page = latest_; page != nullptr; page = page->earlier) {
    if (!page->is_saved) continue;
    page->values.restore({area_.data + page->offset, page->bytes});
    if (!area_.difference.empty())
      page->differences.restore({area_.difference.to_change(page->offset), page->bytes});
  }
}

}  // namespace conformance::ptx
