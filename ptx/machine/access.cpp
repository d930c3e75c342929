#include "ptx/machine/access.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {
namespace {

constexpr std::uint64_t low_half = 0xFFFFFFFF;

std::string describe(const Access& access) {
  return fmt::format("{} of {} {}", access.use != Use::read ? "write" : "read", access.bytes,
                     access.bytes == 1 ? "byte" : "bytes");
}

bool is_only_of_host(const GlobalMemory& memory, std::uint64_t address) {
  if (!memory.describe(address).empty()) return false;
  const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  unsigned char resident = 0;
  return mincore(reinterpret_cast<void*>(address / page * page), 1, &resident) == 0 && (resident & 1) != 0;
}

/// Whether its line swaps a whole word, of which only a part is in an area.
bool widens_an_atomic(const Access& access, std::uint64_t address) {
  const Launch& launch = access.warp.block.launch;
  const auto is_its_swap = [&](const Instruction& other) {
    return other.strength.kind == Stamp::compare_and_swap &&
           launch.kernel.module->have_one_origin(*other.statement, *access.instruction.statement);
  };
  return access.bytes == 4 && address % 4 == 0 &&
         (launch.memory.find(address, 1) != nullptr || launch.memory.find(address + 3, 1) != nullptr) &&
         std::ranges::any_of(launch.kernel.code, is_its_swap);
}

[[noreturn]] void fail_in_global(const Access& access, std::uint64_t address, unsigned lane) {
  GlobalMemory& memory = access.warp.block.launch.memory;
  if (is_only_of_host(memory, address)) {
    access.warp.fail(Finding::Kind::address_space,
                     fmt::format("a kernel's {} through a pointer to host memory", describe(access)),
                     access.instruction, lane);
  }
  access.warp.fail(Finding::Kind::illegal_address,
                   "illegal " + describe(access) +
                       (widens_an_atomic(access, address)
                            ? " (the compiler's doing: it has made an atomic on a smaller element into one "
                              "on its whole word. Give the tensor whole words)"
                            : ""),
                   access.instruction, lane, address);
}

/// Gives the number of the array that a local address comes from, or 0, and its place in the stack.
std::pair<std::uint64_t, std::int64_t> untagged(std::uint64_t within) {
  const std::uint64_t tag = (within + LocalArray::half_spacing) >> LocalArray::tag_shift;
  return {tag, static_cast<std::int64_t>(within - (tag << LocalArray::tag_shift))};
}

void check_local(const Access& access, std::uint64_t within, unsigned lane) {
  const Thread& thread = access.warp.threads[lane];
  const std::vector<LocalArray>& arrays = access.warp.block.launch.kernel.local_arrays;
  const auto [tag, offset] = untagged(within);
  const auto lies_in = [&, at = offset](std::int64_t start, std::int64_t bytes) {
    return at >= start && at + access.bytes <= start + bytes;
  };
  if (access.use == Use::update)
    access.warp.fail(Finding::Kind::trap, "an atomic on local memory, which PTX leaves undefined",
                     access.instruction, lane);
  if (tag == 0 || tag > arrays.size()) {
    if (tag == 0 && lies_in(0, thread.stack_base + thread.routine->stack_bytes)) return;
    access.warp.fail(Finding::Kind::trap,
                     fmt::format("a {} outside the thread's local memory", describe(access)),
                     access.instruction, lane);
  }
  const LocalArray& array = arrays[tag - 1];
  const auto is_in_frame = [&](const Routine* routine, std::uint32_t base) {
    return routine == array.routine && lies_in(base + array.extent.offset, array.extent.bytes);
  };
  if (is_in_frame(thread.routine, thread.stack_base) ||
      std::ranges::any_of(thread.calls,
                          [&](const Call& call) { return is_in_frame(call.caller, call.stack_base); }))
    return;
  access.warp.fail(
      Finding::Kind::trap,
      fmt::format("a {} outside its local array of {} bytes", describe(access), array.extent.bytes),
      access.instruction, lane);
}

/// `window` is that of a generic address.
void check_space(const Access& access, Window window, unsigned lane) {
  const bool is_wrong = access.space == Space::generic
                            ? access.instruction.needs_shared && window != Window::shared
                        : access.space == Space::global ? window == Window::shared || window == Window::local
                                                        : false;
  if (!is_wrong) return;
  static constexpr std::array names{"global", "shared", "local", "parameter"};
  access.warp.fail(
      Finding::Kind::address_space,
      fmt::format("{} with a pointer to {} memory, which PTX leaves undefined",
                  access.instruction.statement->opcode, names.at(static_cast<std::size_t>(window))),
      access.instruction, lane);
}

Block& block_of(const Access& access, std::uint32_t within, unsigned lane) {
  Warp& warp = access.warp;
  Cluster& cluster = warp.block.cluster;
  const std::uint32_t rank = (within >> shared_address::rank_shift) - 1;
  if (rank >= cluster.blocks.size() || rank == warp.block.rank) return warp.block;
  const auto to_whom = [&] {
    return "an access to the shared memory of block " + to_text(cluster.blocks[rank].index);
  };
  if (access.space == Space::shared)
    warp.fail(Finding::Kind::address_space,
              fmt::format("{} with {}, which reaches only its own block's", to_whom(),
                          access.instruction.statement->opcode),
              access.instruction, lane);
  if (cluster.ended_phase == 0)
    warp.fail(Finding::Kind::barrier,
              to_whom() + ", which may not have started, since the cluster has not yet met at its barrier",
              access.instruction, lane);
  return cluster.blocks[rank];
}

Area& shared_area_of(const Access& access, std::uint32_t within, unsigned lane) {
  Block* block = &access.warp.block;
  const std::size_t blocks = block->cluster.blocks.size();
  if (blocks > 1 && within >> shared_address::rank_shift <= blocks) [[unlikely]] {
    block = &block_of(access, within, lane);
    within = shared_address::without_rank(within);
  }
  const std::size_t index = shared_address::array_of(within);
  if (index < block->shared.size() && block->shared[index].holds(within, access.bytes))
    return block->shared[index];
  std::string place = "an address far from every shared array";
  if (const std::uint32_t above = within >> shared_address::rank_shift;
      access.space != Space::shared && above > blocks && above < 31) {
    place = fmt::format("an address of rank {}, in a cluster of {}", above - 1, blocks);
  } else if (index < block->shared.size()) {
    const Area& nearest = block->shared[index];
    const auto offset = static_cast<std::int32_t>(within - nearest.address);
    place = describe(nearest, static_cast<std::uint64_t>(std::int64_t{offset}), access.warp);
  }
  access.warp.fail(Finding::Kind::shared_memory, fmt::format("a {} at {}", describe(access), place),
                   access.instruction, lane);
}

Area& area_of(const Access& access, std::uint64_t address, unsigned lane) {
  Warp& warp = access.warp;
  Block& block = warp.block;
  const std::uint64_t within = address - start_of(window_of(address));
  switch (window_of(address)) {
    case Window::shared:
      if (within > low_half)
        warp.fail(Finding::Kind::shared_memory,
                  fmt::format("a {} at an address far from every shared array", describe(access)),
                  access.instruction, lane);
      return shared_area_of(access, static_cast<std::uint32_t>(within), lane);
    case Window::local: {
      check_local(access, within, lane);
      return warp.stacks;
    }
    case Window::parameter:
      if (block.launch.parameters.holds(within, access.bytes)) return block.launch.parameters;
      warp.fail(Finding::Kind::trap, fmt::format("a {} outside the kernel's parameters", describe(access)),
                access.instruction, lane);
    default:
      Area* last = block.known_areas[access.number()].area;
      if (last == nullptr || last->window != Window::global || !last->holds(address, access.bytes))
        last = block.launch.memory.find(address, access.bytes);
      if (last == nullptr || last->is_freed) fail_in_global(access, address, lane);
      return *last;
  }
}

std::uint64_t offset_in(const Area& area, std::uint64_t address) {
  const std::uint64_t offset = address - start_of(area.window) - area.address;
  return area.window == Window::shared ? shared_address::without_rank(static_cast<std::uint32_t>(offset))
                                       : offset;
}

[[noreturn]] void fail_in_alignment(const Access& access, const Area& area, std::uint64_t address,
                                    unsigned lane) {
  const bool is_global = area.window == Window::global;
  const std::string place = is_global ? "" : " at " + describe(area, offset_in(area, address), access.warp);
  access.warp.fail(Finding::Kind::misaligned, "misaligned " + describe(access) + place, access.instruction,
                   lane, is_global ? std::optional(address) : std::nullopt);
}

bool has_small_addresses(Space space) {
  return space == Space::shared || space == Space::cluster || space == Space::local;
}

/// `offset` is that of an access which has passed every check.
KnownArea known_around(const Access& access, Area& area, std::uint64_t offset) {
  if (area.window == Window::local || (area.window == Window::shared && area.rank != access.warp.block.rank))
    return {};
  // The kernel may free it.
  if (area.window == Window::global && access.warp.block.launch.kernel.calls_runtime) return {&area};
  const std::uint64_t start = Offsets::start_near(offset) + offset % access.bytes;
  const bool is_wide = !has_small_addresses(access.space);
  // Or else the steps of dense lanes could wrap.
  constexpr std::uint64_t most_step = low_half - 4096;
  return {&area,
          (is_wide ? start_of(area.window) : 0) + area.address + start,
          start,
          static_cast<std::uint32_t>(std::min(area.bytes - access.bytes - start, most_step)),
          static_cast<std::uint8_t>(access.bytes),
          is_wide};
}

}  // namespace

void Access::read_addresses(Slot base, std::uint64_t offset, Mask lanes, Addresses& addresses) const {
  const bool is_small = has_small_addresses(space);
  const std::uint64_t kept = is_small ? low_half : ~std::uint64_t{0};
  const std::uint64_t window =
      !is_small ? 0 : start_of(space == Space::local ? Window::local : Window::shared);
  const auto convert = [&](const auto* row) {
    for (unsigned lane = 0; lane < warp_size; ++lane)
      addresses[lane] = ((row[lane] + offset) & kept) + window;
  };
  base.width == Slot::Width::wide ? convert(warp.frame.in<std::uint64_t>(base))
                                  : convert(warp.frame.in(base));
  if (warp.has_twin) check_address_is_defined(base, lanes);
}

void Access::check_address_is_defined(Slot base, Mask lanes) const {
  Mask differing = 0;
  for_each_lane(lanes, [&](unsigned lane) {
    differing |= (warp.frame.get(base, lane) != warp.twin.get(base, lane) ? 1U : 0U) << lane;
  });
  warp.check_agreement(differing, "an address", instruction);
}

std::pair<Area*, std::uint64_t> Access::locate_one(std::uint64_t address, unsigned lane) const {
  Area& area = area_of(*this, address, lane);
  check_space(*this, area.window, lane);
  if ((address & (bytes - 1)) != 0) fail_in_alignment(*this, area, address, lane);
  if (use != Use::read && area.is_read_only)
    warp.fail(Finding::Kind::trap, fmt::format("a write to {}, which is constant", area.name), instruction,
              lane);
  const std::uint64_t offset = offset_in(area, address);
  if (area.window != Window::local) return {&area, offset};
  return {&area, static_cast<std::uint64_t>(untagged(offset).second) +
                     std::uint64_t{lane} * warp.block.launch.kernel.stack_bytes};
}

std::pair<Area*, std::uint64_t> Access::locate_stretch(std::uint64_t address, std::uint64_t count,
                                                       unsigned lane, std::string_view what) const {
  const bool is_global = window_of(address) == Window::global;
  if ((address & (bytes - 1)) != 0)
    warp.fail(Finding::Kind::misaligned,
              fmt::format("{} {} an address that is no multiple of {}", what,
                          use == Use::read ? "reads at" : "writes at", bytes),
              instruction, lane, is_global ? std::optional(address) : std::nullopt);
  const Access of_byte{instruction, warp, space, 1, use};
  GlobalMemory& memory = warp.block.launch.memory;
  const auto fail_at = [&](Finding::Kind kind, const std::string& place, std::optional<std::uint64_t> at) {
    warp.fail(kind, fmt::format("{} {} {}", what, use == Use::read ? "reads" : "writes", place), instruction,
              lane, at);
  };
  if (is_global && memory.find(address, 1) == nullptr && !is_only_of_host(memory, address))
    fail_at(Finding::Kind::illegal_address, "outside its allocation", address);
  const auto [area, offset] = of_byte.locate_one(address, lane);
  if (count <= area->bytes - offset) return {area, offset};
  if (is_global)
    fail_at(Finding::Kind::illegal_address, "outside its allocation", area->address + area->bytes);
  fail_at(Finding::Kind::shared_memory,
          fmt::format("{} bytes at {}, and so past its end", count, describe(*area, offset, warp)), {});
  return {};
}

std::string describe(const Area& area, std::uint64_t offset, const Warp& warp) {
  // An offset below zero must not wrap round the lowest addresses.
  const Area moved{.name = area.name, .address = std::uint64_t{1} << 62, .bytes = area.bytes};
  std::string place = describe(moved, moved.address + offset);
  if (area.window != Window::shared || area.rank == warp.block.rank) return place;
  return fmt::format("{} in block {}", place, to_text(warp.block.cluster.blocks[area.rank].index));
}

void Access::locate(const Addresses& addresses, Mask lanes, Reach& reach) const {
  const unsigned first = first_of(lanes);
  const auto [found, first_offset] = locate_one(addresses[first], first);
  Area& area = *found;
  warp.block.known_areas[number()] = known_around(*this, area, first_offset);
  reach = {&area, lanes, Pattern::scattered, {Offsets::start_near(first_offset), {}}};
  const std::uint64_t start = addresses[first] - first_offset;
  for_each_lane(lanes, [&](unsigned lane) {
    std::pair<Area*, std::uint64_t> place{&area, addresses[lane] - start};
    if (place.second > area.bytes - bytes || (addresses[lane] & (bytes - 1)) != 0 ||
        area.window == Window::local)
      place = locate_one(addresses[lane], lane);
    if (place.first == &area && reach.offsets.can_hold(place.second)) {
      reach.offsets.set(lane, place.second);
    } else {
      reach.lanes &= ~(1U << lane);
    }
  });
}

}  // namespace conformance::ptx
