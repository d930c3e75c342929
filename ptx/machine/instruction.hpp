// A decoded instruction, which works on all lanes of a warp at once. One statement of PTX may become several.
#pragma once

#include <array>
#include <bit>
#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>

#include "ptx/memory/shadow.hpp"
#include "ptx/syntax/module.hpp"

namespace conformance::ptx {

inline constexpr unsigned warp_size = 32;
/// A bit for each lane.
using Mask = std::uint32_t;
inline constexpr Mask all_lanes = ~Mask{0};

template <class T>
alignas(64) inline constexpr auto lane_bits = [] {
  std::array<T, warp_size> bits{};
  for (unsigned lane = 0; lane < warp_size; ++lane) bits[lane] = T{1} << lane;
  return bits;
}();

template <class T>
alignas(64) inline constexpr auto lane_numbers = [] {
  std::array<T, warp_size> numbers{};
  for (unsigned lane = 0; lane < warp_size; ++lane) numbers[lane] = lane;
  return numbers;
}();

constexpr bool has(Mask lanes, unsigned lane) { return (lanes >> lane & 1U) != 0; }
constexpr unsigned first_of(Mask lanes) { return static_cast<unsigned>(std::countr_zero(lanes)); }
template <class Visit>
void for_each_lane(Mask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(first_of(lanes));
}

/// A register or constant: a row with a cell for each lane, or a predicate's mask. A value of under 32 bits
/// has anything above it in its cell.
struct Slot {
  enum class Width : std::uint8_t { predicate, narrow, wide };

  /// In bytes. Until registers are allocated, a register's number.
  std::uint32_t offset = 0;
  Width width = Width::predicate;
  bool is_constant = false;

  static constexpr Width width_of(Type type) {
    return type.is_predicate() ? Width::predicate : type.bytes() > 4 ? Width::wide : Width::narrow;
  }
  /// No row at all, but a number that its instruction takes from `offset`.
  static constexpr Slot of_number(std::uint32_t number) { return {number, Width::predicate, true}; }
  constexpr std::uint32_t bytes() const {
    return width == Width::predicate ? 4 : width == Width::narrow ? 4 * warp_size : 8 * warp_size;
  }
  bool operator==(const Slot&) const = default;
};
using Slots = boost::container::small_vector<Slot, 3>;

struct Frame {
  std::byte* registers;
  const std::byte* constants;

  template <class Cell = std::uint32_t>
  const Cell* in(Slot slot) const {
    return reinterpret_cast<const Cell*>((slot.is_constant ? constants : registers) + slot.offset);
  }
  template <class Cell = std::uint32_t>
  Cell* out(Slot slot) const {
    return reinterpret_cast<Cell*>(registers + slot.offset);
  }

  std::uint64_t get(Slot slot, unsigned lane) const {
    if (slot.width == Slot::Width::predicate) return has(*in(slot), lane) ? 1 : 0;
    return slot.width == Slot::Width::wide ? in<std::uint64_t>(slot)[lane] : in(slot)[lane];
  }
  void set(Slot slot, unsigned lane, std::uint64_t value) const {
    if (slot.width == Slot::Width::predicate) return set_mask(slot, 1U << lane, value != 0 ? all_lanes : 0);
    if (slot.width == Slot::Width::wide) {
      out<std::uint64_t>(slot)[lane] = value;
    } else {
      out(slot)[lane] = static_cast<std::uint32_t>(value);
    }
  }
  void set_mask(Slot slot, Mask lanes, Mask value) const {
    *out(slot) = (*out(slot) & ~lanes) | (value & lanes);
  }
};

/// One lane's inputs, for the instructions that are too rare to be worth vectorising.
struct Lane {
  std::uint64_t a = 0, b = 0, c = 0, d = 0;
  Type type{}, source_type{};
  std::uint32_t mode = 0;
};

struct Instruction;
struct Warp;
using Scalar = std::uint64_t (*)(const Lane&);
/// Depends on registers alone, and changes nothing else.
using Pure = void (*)(const Instruction&, Frame, Mask);
using Effect = void (*)(const Instruction&, Warp&, Mask);
/// Returns false if the lanes must wait. They try again once another warp has woken them.
using Attempt = bool (*)(const Instruction&, Warp&, Mask);

enum class Flow : std::uint8_t {
  pure,
  effect,
  /// Waits for the lanes in the mask that is its last input. Then it runs `pure` or `effect`, if it has one.
  collective,
  branch,
  /// To the instruction that its input picks among the branches after it.
  indexed_branch,
  call,
  leave_function,
  exit,
  barrier,
  await_predecessor,
  attempt,
};

/// What an access promises to other threads.
struct Strength {
  Stamp::Kind kind = Stamp::plain;
  /// Or else only to those of its block.
  bool reaches_device = true;
  /// Whether its thread learns the value that was there.
  bool observes = true;
  bool reaches_host = false;
  /// Of a volatile load whose value decides nothing.
  bool fetches_data = false;
};

/// What compiled code reads of a warp and its launch.
struct Surroundings {
  alignas(64) std::array<std::array<std::uint32_t, warp_size>, 3> thread_index;
  std::array<std::uint32_t, 3> block_index, block_size;
  const std::byte* parameters;
};

/// The effects that the compiler knows. The axis of an index or a size is its instruction's mode.
enum class Known : std::uint8_t {
  none,
  thread_index,
  block_index,
  block_size,
  /// Of 32 or 64 bits each.
  parameters,
  /// By a constant distance, in a whole warp.
  butterfly,
  /// It has nothing to do unless a wgmma is in flight.
  check_of_holds,
};

/// Straight instructions as the host's code, for a whole warp.
struct Stretch {
  void (*run)(std::byte* registers, const std::byte* constants, Warp& warp, const Surroundings&) = nullptr;
  std::uint32_t length = 0;
  bool skips_holds = false;
  /// One of its collectives. That stands for all, since no access lies between them.
  const Instruction* collective = nullptr;
};

struct Instruction {
  Flow flow = Flow::pure;
  bool is_guarded = false;
  /// Of an access to memory.
  Space space = Space::generic;
  Strength strength{};
  bool needs_shared = false;
  /// Of `effect`: whether in a whole warp it only fills registers, and cannot fail.
  bool only_fills_registers = false;
  Known known = Known::none;
  /// Of cp.async. Neither Triton nor CuTe's tutorial has a proxy fence after it, so none is asked for.
  bool is_asynchronous_copy = false;
  /// Of a collective: whether its lanes see each other's earlier stores afterwards.
  bool orders_memory = false;
  /// Of a collective: whether no lane of the warp may have exited.
  bool needs_whole_warp = false;
  /// A bit for each of its first inputs that nothing reads afterwards.
  std::uint8_t last_reads = 0;
  /// What this means is up to its function.
  std::uint32_t mode = 0;
  /// Its place in the kernel's code.
  std::uint32_t number = 0;
  /// If one starts here.
  Stretch compiled{};
  Pure pure = nullptr;
  Effect effect = nullptr;
  Attempt attempt = nullptr;
  Slots out{};
  Slots in{};
  Slot guard{};
  Mask guard_flip = 0;
  /// Only these lanes ever take part.
  Mask lanes = all_lanes;
  /// An address's offset, or a branch's target.
  std::uint64_t immediate = 0;
  Type type{}, source_type{};
  /// The function that `pure` wraps.
  Pure inner = nullptr;
  Scalar scalar = nullptr;
  const Statement* statement = nullptr;
  /// Of a check: what it is about.
  const char* subject = nullptr;
};

/// The bits of a barrier's mode. Its inputs are its number, a count of threads or zero, and a predicate to
/// reduce.
enum BarrierMode : std::uint8_t {
  barrier_waits = 1,
  barrier_aligned = 2,
  barrier_counts = 4,
  barrier_all = 8,
  barrier_any = 16
};

}  // namespace conformance::ptx
