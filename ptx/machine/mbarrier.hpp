// A barrier in shared memory. A phase ends once enough threads have arrived, and copies have brought the
// bytes that were expected. Its eight bytes, which PTX leaves opaque, hold only its number among its block's.
#pragma once

#include <string>

#include "ptx/machine/instruction.hpp"
#include "ptx/memory/area.hpp"

namespace conformance::ptx {

struct Mbarrier {
  /// Of arrivals, and of bytes.
  static constexpr std::uint32_t largest_count = (1 << 20) - 1;

  Area* area;
  std::uint64_t offset;
  std::uint32_t count, pending;
  /// How many phases have ended, and the last of them that a wait has seen, from 1.
  std::uint32_t phase = 0, seen_phase = 0;
  /// A bit for each warp that has seen that phase.
  std::uint32_t seen_by = 0;
  Completion current, ended = 0;
  std::uint64_t expected_bytes = 0, brought_bytes = 0;
  /// The last of each kind in this phase. A phase with a copy ends as late as it can: when a wait insists.
  const Instruction *expectation = nullptr, *copy = nullptr;
  const Instruction* last_arrival = nullptr;
  /// The tests that have failed though all was there.
  std::uint32_t delays = 0;
  /// Whether fence.mbarrier_init has followed its initialisation, and the cluster has yet to meet.
  bool is_fenced = false;
  unsigned initialising_warp = 0;
};

/// A thread's wait for a phase.
struct PhaseWait {
  const Instruction* instruction = nullptr;
  const Mbarrier* barrier = nullptr;
  /// How many phases had ended then.
  std::uint32_t phase = 0;
};

/// What some lanes of a warp do to one mbarrier. All of these throw Finding.
class MbarrierUse {
 public:
  /// `address` is generic.
  MbarrierUse(const Instruction& instruction, Warp& warp, Mask lanes, std::uint64_t address, Space space);
  static void initialise(const Instruction& instruction, Warp& warp, unsigned lane, std::uint64_t address,
                         std::uint32_t count);

  Mbarrier& barrier() const { return *barrier_; }
  /// Shows the watchers that the lanes, or else a copy of theirs, need the barrier to be there.
  void touch(bool is_by_copy) const;
  void expect(std::uint64_t bytes) const;
  void bring(std::uint64_t bytes, bool is_by_copy) const;
  /// Returns the state that a later wait may name. With `drops`, later phases wait for as many fewer.
  std::uint64_t arrive(std::uint32_t count, bool drops) const;
  enum class Answer : std::uint8_t { ended, delayed, incomplete };
  /// For the phase of this parity.
  Answer test(std::uint32_t parity) const;
  void invalidate() const;

  static constexpr std::uint32_t parity_of(std::uint64_t state) { return state >> 32 & 1; }
  static constexpr std::uint32_t pending_of(std::uint64_t state) { return state & Mbarrier::largest_count; }

 private:
  bool is_ready() const;
  void settle() const;
  void end_phase() const;
  [[noreturn]] void fail(const std::string& what, const Instruction* other = nullptr) const;
  std::string line_of(const Instruction& instruction) const;

  const Instruction& instruction_;
  Warp& warp_;
  Mask lanes_;
  Area* area_;
  Mbarrier* barrier_ = nullptr;
};

/// Such as "the mbarrier at byte 8 of full".
std::string describe(const Mbarrier& barrier, const Warp& warp);

}  // namespace conformance::ptx
