#include "ptx/detectors/early_exits.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {

void EarlyExits::note(const Access& access, const Reach& reach, std::uint32_t time) {
  const Warp& warp = access.warp;
  const Asynchrony* const asynchrony = access.asynchrony;
  const Visit visit{&warp,      &access.instruction,
                    access.use, asynchrony != nullptr ? 1U << asynchrony->lane : reach.lanes,
                    time,       asynchrony != nullptr ? asynchrony->completion : 0,
                    reach.area, reach.offsets[first_of(reach.lanes)]};
  if (warp.block.cluster.blocks[reach.area->rank].live_warps == 0) return report_visit(visit);
  visits_.insert_or_assign({warp.block.rank, warp.index, &access.instruction}, visit);
}

void EarlyExits::check_exit(const Block& block, Ordering& ordering, Completions& completions) const {
  for (const Mbarrier& barrier : block.mbarriers) {
    if (barrier.copy == nullptr) continue;
    report(block.launch, Finding::Kind::race, barrier.copy->statement, barrier.copy->statement, [&] {
      return fmt::format(
          "a block that exits while a copy may still write its shared memory: block {} has not waited "
          "for phase {} of {}, and so for the copy at {}",
          to_text(block.index), barrier.phase, describe(barrier, block.warps.front()),
          block.launch.kernel.module->describe(*barrier.copy->statement));
    });
  }
  for (const auto& [key, visit] : visits_) {
    const auto comes_after = [&, &own = visit](const Warp& warp) {
      const Stamp stamp{.time = own.time, .thread = own.warp->thread(first_of(own.lanes))};
      for (Mask rest = warp.present; rest != 0; rest &= rest - 1) {
        const unsigned thread = warp.thread(first_of(rest));
        if (own.completion != 0
                ? completions.precedes(own.completion, ordering, thread)
                : ordering.precedes_from(own.warp->block.number, stamp, own.use == Use::read, thread))
          return true;
      }
      return false;
    };
    if (std::ranges::none_of(block.warps, comes_after)) report_visit(visit);
  }
}

void EarlyExits::report_visit(const Visit& visit) {
  const Warp& warp = *visit.warp;
  const Statement* const statement = visit.instruction->statement;
  report(warp.block.launch, Finding::Kind::race, statement, statement, [&] {
    const char* const doing = statement->opcode.starts_with("mbarrier")         ? "arrives at"
                              : visit.use == Use::read && visit.completion == 0 ? "reads"
                                                                                : "writes";
    return fmt::format(
        "a block that may exit while its cluster still uses it: {} {} {}, and that block does not wait for "
        "this "
        "before it exits",
        warp.who(*visit.instruction, first_of(visit.lanes)), doing,
        describe(*visit.area, visit.offset, warp));
  });
}

}  // namespace conformance::ptx
