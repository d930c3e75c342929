// Work that runs beside the thread that has started it: bulk copies and wgmma. It is done at once,
// and counts as in flight until somebody has waited for it.
#pragma once

#include <optional>
#include <vector>

#include "ptx/machine/instruction.hpp"
#include "ptx/memory/area.hpp"

namespace conformance::ptx {

/// Each has groups of its own. A bulk store has read its source before it has written all of it.
enum class Engine : std::uint8_t { bulk_reads, bulk_writes, products };
inline constexpr std::size_t engine_count = 3;

struct AsyncWork {
  Engine engine;
  /// How many groups its thread had committed before.
  std::uint32_t group = 0;
  Completion completion = 0;
};

struct WorkQueue {
  /// Numbers of groups.
  std::uint32_t committed = 0, awaited = 0;
  std::vector<AsyncWork> work{};
};

/// What a product in flight does with a register.
struct Hold {
  const Instruction* product = nullptr;
  std::uint32_t group = 0;
  /// How many registers its accumulator has, if this is one of them.
  std::uint16_t accumulators = 0;
  /// Once its value has been moved, the assembler is free to put a new one into another register.
  bool is_moved = false;
};

void commit_group(Warp& warp, Mask lanes, Engine engine);
/// For all but each lane's latest groups, or with no number for all its work.
void await_groups(Warp& warp, Mask lanes, Engine engine, std::optional<std::uint32_t> groups_left);
/// That of the group which the thread has yet to commit.
Completion open_group(Warp& warp, unsigned lane, Engine engine);

}  // namespace conformance::ptx
