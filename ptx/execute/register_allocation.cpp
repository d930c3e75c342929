#include "ptx/execute/register_allocation.hpp"

#include <algorithm>
#include <array>
#include <span>

namespace conformance::ptx {
namespace {

struct Life {
  static constexpr std::size_t never = ~std::size_t{0};
  std::size_t first = never, last = 0;
  /// Whether its first use gives it a value, whatever it had.
  bool starts_afresh = false;
  bool may_be_read_early = false;
  Slot slot{};
};

template <class Visit>
void for_each_register(Instruction& instruction, Visit visit) {
  if (instruction.is_guarded) visit(instruction.guard, false);
  for (Slot& slot : instruction.in) {
    if (!slot.is_constant) visit(slot, false);
  }
  for (Slot& slot : instruction.out) visit(slot, true);
}

/// A value that is not confined to one straight stretch may be needed anywhere in the loops around its uses.
void extend_over_loops(std::span<const Instruction> code, std::size_t entry, std::vector<Life>& lives) {
  std::vector<std::size_t> stretch(code.size() + 1);
  std::vector<std::size_t> loop_end(code.size());
  for (std::size_t i = 0; i < code.size(); ++i) {
    loop_end[i] = i;
    if (code[i].flow != Flow::branch) continue;
    const std::size_t target = code[i].immediate - entry;
    stretch[target] = 1;
    if (target <= i) loop_end[target] = i;
  }
  std::vector<std::size_t> loop_start(code.size());
  for (std::size_t i = 1; i < code.size(); ++i) {
    stretch[i] += stretch[i - 1];
    loop_start[i] = loop_end[loop_start[i - 1]] >= i ? loop_start[i - 1] : i;
    loop_end[loop_start[i]] = std::max(loop_end[loop_start[i]], loop_end[i]);
  }
  for (Life& life : lives) {
    if (life.first == Life::never || (life.starts_afresh && stretch[life.first] == stretch[life.last]))
      continue;
    life.may_be_read_early = true;
    life.first = loop_start[life.first];
    life.last = loop_end[loop_start[life.last]];
  }
}

void note_last_reads(Instruction& instruction, std::size_t place, const std::vector<Life>& lives) {
  for (std::size_t i = 0; i < std::min(instruction.in.size(), 8 * sizeof(instruction.last_reads)); ++i) {
    const Slot slot = instruction.in[i];
    if (!slot.is_constant && lives[slot.offset].last == place) instruction.last_reads |= 1U << i;
  }
}

}  // namespace

void allocate_registers(Kernel& kernel, Routine& routine, std::uint32_t count,
                        std::uint32_t first_temporary) {
  const std::span<Instruction> code = std::span(kernel.code).subspan(routine.entry);
  std::vector<Life> lives(count);
  for (std::size_t i = 0; i < code.size(); ++i) {
    for_each_register(code[i], [&](const Slot& slot, bool is_written) {
      Life& life = lives[slot.offset];
      if (life.first == Life::never)
        life = {i, i, slot.offset >= first_temporary || (is_written && !code[i].is_guarded), false, slot};
      life.last = i;
    });
  }
  extend_over_loops(code, routine.entry, lives);

  std::vector<std::vector<Life*>> born(code.size());
  std::vector<std::vector<Life*>> ended(code.size());
  for (Life& life : lives) {
    if (life.first == Life::never) continue;
    born[life.first].push_back(&life);
    ended[life.last].push_back(&life);
  }
  std::array<std::vector<std::uint32_t>, 3> unused;
  const auto unused_for = [&](const Life* life) -> auto& {
    return unused[static_cast<std::size_t>(life->slot.width)];
  };
  for (std::size_t i = 0; i < code.size(); ++i) {
    for (Life* life : born[i]) {
      std::vector<std::uint32_t>& rows = unused_for(life);
      // Predicates come a cache line at a time, so that the other rows stay aligned.
      for (const bool is_out = rows.empty();
           is_out && (rows.empty() || kernel.register_bytes % sizeof(CacheLine) != 0);
           kernel.register_bytes += life->slot.bytes()) {
        rows.push_back(kernel.register_bytes);
        routine.registers.push_back({kernel.register_bytes, life->slot.width});
      }
      life->slot.offset = rows.back();
      rows.pop_back();
      if (life->may_be_read_early && std::ranges::count(kernel.rows_read_early, life->slot) == 0)
        kernel.rows_read_early.push_back(life->slot);
    }
    for (const Life* life : ended[i]) unused_for(life).push_back(life->slot.offset);
    note_last_reads(code[i], i, lives);
    for_each_register(code[i], [&](Slot& slot, bool) { slot = lives[slot.offset].slot; });
  }
}

}  // namespace conformance::ptx
