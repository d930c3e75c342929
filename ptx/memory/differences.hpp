// Unwritten memory has two values, and so has all that is computed from it. An area holds one of them, and
// here its exclusive or with the other.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

namespace conformance::ptx {

/// What an unwritten byte's two values differ by. Against 0xFF it gives a large finite float in every type.
inline constexpr std::byte unwritten_difference{0x84};

bool has_unwritten(std::span<const std::byte> differences);

/// It remembers that all are zero, which spares most accesses a second stretch of memory.
class AreaDifferences {
 public:
  /// Then they are not followed, and count as zero.
  bool empty() const { return bytes_.empty(); }
  bool may_be_set() const { return std::atomic_ref(may_be_set_).load(std::memory_order_relaxed); }
  const std::byte* data() const { return bytes_.data(); }
  const std::byte& operator[](std::uint64_t offset) const { return bytes_[offset]; }
  bool any_in(std::uint64_t offset, std::uint64_t count) const {
    const bool is_any_set = may_be_set() && has_unwritten({data() + offset, count});
    if (count == bytes_.size()) may_be_set_ = is_any_set;
    return is_any_set;
  }

  void look_again() const { any_in(0, bytes_.size()); }

  /// For changes that are made at once. Several cores may ask for it.
  std::byte* to_change(std::uint64_t offset = 0) {
    if (!may_be_set() && !empty()) std::atomic_ref(may_be_set_).store(true, std::memory_order_relaxed);
    return bytes_.data() + offset;
  }
  void mark_written(std::uint64_t offset, std::uint64_t count) {
    if (may_be_set()) std::fill_n(bytes_.data() + offset, count, std::byte{0});
    if (count == bytes_.size()) may_be_set_ = false;
  }
  void follow(std::uint64_t bytes, bool are_unwritten) {
    bytes_.assign(bytes, are_unwritten ? unwritten_difference : std::byte{0});
    may_be_set_ = are_unwritten && bytes != 0;
  }

 private:
  std::vector<std::byte> bytes_;
  mutable bool may_be_set_ = false;
};

}  // namespace conformance::ptx
