// A stretch of memory with exact bounds: an allocation, a tensor, a shared array or a warp's stacks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ptx/memory/differences.hpp"
#include "ptx/memory/shadow.hpp"

namespace conformance::ptx {

/// What unwritten memory holds if the host may get it. It is large and finite in every type of float, since a
/// NaN would pass the usual `fabs(a - b) > tolerance`, and no plain value has these four bytes.
inline constexpr std::uint32_t poison_word = 0x7B5D7AE3;
constexpr std::byte poison_at(std::uint64_t address) {
  return static_cast<std::byte>(poison_word >> 8 * (address % 4));
}
/// For bytes that are known by that address.
void fill_with_poison(std::byte* bytes, std::uint64_t count, std::uint64_t address);

/// Generic addresses of the spaces that are not the host's own. No pointer of the host has such a top byte.
enum class Window : std::uint8_t { global, shared, local, parameter, code };
constexpr std::uint64_t start_of(Window window) { return static_cast<std::uint64_t>(window) << 56; }
constexpr Window window_of(std::uint64_t address) { return static_cast<Window>(address >> 56); }

/// An address of shared memory has 32 bits. The lowest 18 are its place in the block's memory, and are all
/// that a matrix descriptor keeps. Those above them hold its array's number, so that no overrun reaches
/// another array. In a cluster, the top ones hold zero for the block's own memory, or one more than a block's
/// rank.
namespace shared_address {
inline constexpr std::uint32_t place_mask = (1 << 18) - 1;
inline constexpr std::uint32_t array_spacing = 1 << 20;
inline constexpr unsigned rank_shift = 27;
/// A GPU keeps the places before this for itself.
inline constexpr std::uint32_t first_place = 1024;

constexpr std::uint32_t of_array(std::size_t number, std::uint32_t place) {
  return static_cast<std::uint32_t>(number) * array_spacing + place;
}
constexpr std::size_t array_of(std::uint32_t address) {
  return (address + array_spacing / 2) / array_spacing;
}
constexpr std::uint32_t without_rank(std::uint32_t address) { return address & ((1U << rank_shift) - 1); }
constexpr std::uint32_t in_rank(std::uint32_t address, std::uint32_t rank) {
  return without_rank(address) | (rank < 30 ? rank + 1 : 31) << rank_shift;
}
}  // namespace shared_address

struct Area {
  std::string name;
  /// As kernels know it.
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::byte* data = nullptr;
  Window window = Window::global;
  /// Of shared memory: that of its block in the cluster, and its place among that block's arrays.
  std::uint8_t rank = 0;
  std::uint16_t number = 0;
  bool is_read_only = false;
  /// Whether a value that comes from unwritten memory may be stored here.
  bool is_scratch = false;
  bool finds_races = false;
  /// The program's own code can reach it too. Its writes are not seen, and show only by their values.
  bool is_shared_with_host = false;
  /// Of such memory: by the device, since this was last cleared.
  bool was_written = false;
  /// By the kernel that is running, whose blocks may still point here.
  bool is_freed = false;
  AreaDifferences difference{};
  Shadow shadow{};
  History history{};
  /// Called after each lane's store.
  const std::function<void()>* observer = nullptr;

  bool holds(std::uint64_t first, std::uint64_t count) const {
    return first - address <= bytes && count <= bytes - (first - address);
  }
  void mark_unwritten() { difference.follow(bytes, true); }
  void forget_what_the_host_wrote(std::uint64_t offset, std::uint64_t count);
};

}  // namespace conformance::ptx
