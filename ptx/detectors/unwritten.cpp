// Finds a result, an address or a branch that depends on memory that nothing has written.
#include <fmt/core.h>

#include "ptx/detectors/kernel_detectors.hpp"
#include "ptx/machine/transfer.hpp"

namespace conformance::ptx {
namespace {

class UnwrittenMemory final : public Watcher {
 public:
  void use_undefined(const Warp& warp, const Instruction& instruction, Mask lanes,
                     std::string_view what) override {
    const Doubt& doubt = warp.doubt;
    if (doubt.doubter != nullptr) return;
    report(warp.block.launch, Finding::Kind::unwritten, instruction.statement, instruction.statement, [&] {
      const std::string origin = warp.block.launch.kernel.module->describe(*doubt.instruction->statement);
      const std::string user = warp.who(instruction, first_of(lanes));
      if (doubt.area == nullptr)
        return fmt::format("{}, by {}, depends on a lane that took no part in the shuffle at {}", what, user,
                           origin);
      const std::string place = doubt.area == &warp.stacks
                                    ? warp.stacks.name
                                    : describe(*doubt.area, doubt.area->address + doubt.offset);
      return fmt::format("{}, by {}, depends on unwritten memory; its warp last read such memory at {}: {}",
                         what, user, origin, place);
    });
  }

  void store_undefined(const Access& access, const Reach& reach, const Stored& stored) override {
    const Area& area = *reach.area;
    for_each_lane(area.is_scratch ? 0 : reach.lanes, [&](unsigned lane) {
      for (unsigned i = 0; i < access.bytes; ++i) {
        const std::size_t place = std::size_t{lane} * access.bytes + i;
        const std::uint64_t offset = reach.offsets[lane] + i;
        if (stored.differences[place] == std::byte{0}) continue;
        // A thread may put back unwritten bytes as it found them, in order to change their neighbours.
        if (access.warp.doubt.area == &area && !area.difference.empty() &&
            area.difference[offset] == stored.differences[place] && area.data[offset] == stored.values[place])
          continue;
        return use_undefined(access.warp, access.instruction, 1U << lane,
                             "the value stored to " + describe(area, area.address + offset));
      }
    });
  }
};

}  // namespace

void watch_for_unwritten_memory(const Launch& /*launch*/, Watchers& watchers) {
  watchers.add(std::make_unique<UnwrittenMemory>(), {Topic::undefined_values});
}

}  // namespace conformance::ptx
