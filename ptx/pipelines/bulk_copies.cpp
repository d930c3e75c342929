// Copies that one thread starts: of a stretch of bytes, of a tensor's tile, or of registers to another block.
// One to shared memory tells an mbarrier of its bytes. One to global memory joins its thread's open group.
#include <fmt/core.h>

#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/cluster.hpp"
#include "ptx/pipelines/tensor_maps.hpp"
#include "ptx/pipelines/tiles.hpp"

namespace conformance::ptx {
namespace {

/// Addresses are generic, and that of a tensor is its map's. Last come the size, the coordinates or the
/// values.
enum Input : std::size_t { destination, source, barrier, ranks, details };
/// Stands for the ranks of a copy that is no multicast.
constexpr u32 only_destination = 1U << 16;
constexpr unsigned stretch_alignment = 16, tile_alignment = 128;

class Copy {
 public:
  Copy(const Instruction& instruction, Warp& warp, unsigned lane)
      : instruction_(instruction), warp_(warp), lane_(lane) {}

  void move_stretch() const {
    const auto bytes = static_cast<u32>(input(details));
    if (bytes % stretch_alignment != 0)
      fail(Finding::Kind::misaligned,
           fmt::format("a bulk copy of {} bytes, which is no multiple of 16", bytes));
    const auto stretch = [&](u64 address, Space space, Use use) {
      if (bytes == 0) return Pieces{};
      const auto [area, offset] =
          access(space, stretch_alignment, use).locate_stretch(address, bytes, lane_, "a bulk copy");
      return Pieces{{area, offset, bytes, 0}};
    };
    const bool is_from_shared = window_of(input(source)) == Window::shared;
    const Pieces from = stretch(input(source), is_from_shared ? Space::shared : Space::global, Use::read);
    if (instruction_.space == Space::global)
      return store(from, stretch(input(destination), Space::global, Use::write), bytes,
                   reduction(instruction_.type));
    Staged staged(bytes);
    read_pieces(instruction_, warp_, source_asynchrony(), from, staged);
    deliver(staged, [&](u64 address) { return stretch(address, instruction_.space, Use::write); });
  }

  void load_tile() const {
    const TensorMap map = map_at(instruction_, warp_, lane_, input(source));
    const Tile tile(map, corner());
    const auto in_shared_memory = [&](u64 address) {
      return tile.in_shared_memory(access(instruction_.space, tile_alignment, Use::write), lane_, address);
    };
    // First, since it refuses a tile that is too large to stage.
    in_shared_memory(input(destination));
    const Pieces from = tile.in_tensor(access(Space::global, 1, Use::read), lane_);
    Staged staged = tile.padding();
    read_pieces(instruction_, warp_, source_asynchrony(), from, staged);
    tile.convert(from, staged);
    deliver(staged, in_shared_memory);
  }

  void store_tile() const {
    const TensorMap map = map_at(instruction_, warp_, lane_, input(destination));
    const Coordinates first = corner();
    if (std::ranges::min(first) < 0)
      fail(Finding::Kind::trap, "a tensor copy to global memory with a coordinate below zero");
    const Tile tile(map, first);
    const Pieces from =
        tile.in_shared_memory(access(Space::shared, tile_alignment, Use::read), lane_, input(source));
    const Pieces to = tile.in_tensor(access(Space::global, 1, Use::write), lane_);
    const bool flushes = map.element == TensorMap::f32_ftz || map.element == TensorMap::tf32_ftz;
    store(from, to, tile.bytes(), reduction(map.type() == types::tf32 ? types::f32 : map.type(), flushes));
  }

  void store_registers() const {
    const unsigned element = instruction_.type.bytes();
    const auto bytes = static_cast<u32>(element * (instruction_.in.size() - details));
    Staged staged(bytes);
    if (warp_.has_twin) staged.differences.resize(bytes);
    for (std::size_t i = details; i < instruction_.in.size(); ++i) {
      const u64 value = input(i);
      std::memcpy(&staged.values[(i - details) * element], &value, element);
      if (!warp_.has_twin) continue;
      const u64 difference = value ^ warp_.twin.get(instruction_.in[i], lane_);
      std::memcpy(&staged.differences[(i - details) * element], &difference, element);
    }
    deliver(staged, [&](u64 address) {
      const auto [area, offset] = access(Space::cluster, bytes, Use::write).locate_one(address, lane_);
      return Pieces{{area, offset, bytes, 0}};
    });
  }

 private:
  u64 input(std::size_t place) const { return warp_.frame.get(instruction_.in[place], lane_); }
  Access access(Space space, unsigned alignment, Use use) const {
    return {instruction_, warp_, space, alignment, use};
  }
  [[noreturn]] void fail(Finding::Kind kind, const std::string& what) const {
    warp_.fail(kind, what, instruction_, lane_);
  }

  Coordinates corner() const {
    Coordinates all{};
    for (std::size_t i = details; i < instruction_.in.size(); ++i)
      all[i - details] = static_cast<s32>(input(i));
    return all;
  }

  /// The mode of a reduction is its operation.
  Reduction reduction(Type type, bool flushes = false) const {
    if (instruction_.strength.kind == Stamp::plain) return {};
    const Scalar work = operation_on(instruction_.mode, type);
    if (work == nullptr || type.bits < (type.is_real() ? 16 : 32))
      fail(Finding::Kind::trap,
           instruction_.statement->opcode + " on a type of element that it does not take");
    return {work, type, type.bits == 64 || flushes ? 1U : 0U};
  }

  void store(const Pieces& from, const Pieces& to, u32 bytes, const Reduction& reduction) const {
    Staged staged(bytes);
    read_pieces(instruction_, warp_, {open_group(warp_, lane_, Engine::bulk_reads), lane_}, from, staged);
    write_pieces(instruction_, warp_, {open_group(warp_, lane_, Engine::bulk_writes), lane_}, to,
                 std::move(staged), reduction);
  }

  /// Calls `visit` with the destination and the barrier in each block that gets the bytes.
  template <class Visit>
  void for_each_receiver(Visit visit) const {
    const auto use_at = [&](u64 address) {
      return MbarrierUse(instruction_, warp_, 1U << lane_, address, instruction_.space);
    };
    const auto mask = static_cast<u32>(input(ranks));
    if (mask == only_destination) return visit(input(destination), use_at(input(barrier)));
    const std::size_t blocks = warp_.block.cluster.blocks.size();
    if (mask == 0 || mask >> blocks != 0)
      fail(Finding::Kind::trap,
           fmt::format("a multicast to the blocks {:#x} of a cluster that has {}", mask, blocks));
    for_each_lane(mask, [&](unsigned rank) {
      const auto there = [&](u64 address) {
        return blocks == 1
                   ? address
                   : start_of(Window::shared) | shared_address::in_rank(static_cast<u32>(address), rank);
      };
      visit(there(input(destination)), use_at(there(input(barrier))));
    });
  }

  Asynchrony asynchrony_of(const Mbarrier& own) const {
    return {own.current, lane_, instruction_.statement->opcode.starts_with("cp"), &own};
  }

  /// Any receiver that has the bytes shows that they have been read. Its own block is the likeliest to
  /// matter.
  Asynchrony source_asynchrony() const {
    const Mbarrier* chosen = nullptr;
    for_each_receiver([&](u64, const MbarrierUse& use) {
      if (chosen == nullptr || use.barrier().area->rank == warp_.block.rank) chosen = &use.barrier();
    });
    return asynchrony_of(*chosen);
  }

  template <class Locate>
  void deliver(const Staged& staged, Locate locate) const {
    for_each_receiver([&](u64 address, const MbarrierUse& use) {
      const Pieces to = locate(address);
      if (!to.empty() && to.front().area->rank != use.barrier().area->rank)
        fail(Finding::Kind::barrier, "a copy whose mbarrier is in another block than its destination");
      use.touch(true);
      write_pieces(instruction_, warp_, asynchrony_of(use.barrier()), to, staged,
                   reduction(instruction_.type));
      use.bring(staged.values.size(), true);
    });
  }

  const Instruction& instruction_;
  Warp& warp_;
  unsigned lane_;
};

template <void (Copy::*Work)() const>
void for_each_thread(const Instruction& instruction, Warp& warp, Mask lanes) {
  if (Work != &Copy::store_registers) check_inputs_are_defined(instruction, warp, lanes);
  for_each_lane(lanes, [&](unsigned lane) { (Copy(instruction, warp, lane).*Work)(); });
}

void make_reduction(Decoder& d, Instruction& instruction) {
  instruction.mode = read_operation(d);
  instruction.strength = {.kind = Stamp::atomic, .observes = false};
  d.kernel().communicates |= instruction.space == Space::global;
}

void decode_bulk_copy(Decoder& d, bool is_of_tensor, bool reduces) {
  d.ignore({"tile", "L2::cache_hint", "noftz"});
  const Space to = d.space();
  const Space from = d.space();
  const bool is_store = d.required({"mbarrier::complete_tx::bytes", "bulk_group"}) == 1;
  if (is_store != (to == Space::global) || window_for(to) == Window::local) throw Lacking{};
  const u32 axes = is_of_tensor ? d.required({"1d", "2d", "3d", "4d", "5d"}) + 1 : 0;
  const std::size_t tensor_place = is_store ? 0 : 1;
  if (is_of_tensor && d.items(tensor_place).size() != axes + 1) throw Lacking{};
  const auto address = [&](std::size_t place, Space space) {
    return is_of_tensor && place == tensor_place ? emit_use_of_map(d, d.items(place)[0], axes)
                                                 : d.generic(d.address(place, space));
  };
  const std::size_t barrier_place = is_of_tensor ? 2 : 3;
  Slots inputs{address(0, to), address(1, from), is_store ? d.constant(0) : address(barrier_place, to),
               d.has("multicast::cluster")
                   ? d.extended(d.in(barrier_place + 1, types::u32), types::u32.with_bits(16))
                   : d.constant(only_destination)};
  if (!is_of_tensor) inputs.push_back(d.in(2, types::u32));
  for (u32 axis = 0; axis < axes; ++axis) inputs.push_back(d.in(d.items(tensor_place)[axis + 1], types::s32));
  Instruction& instruction = d.effect(!is_of_tensor ? for_each_thread<&Copy::move_stretch>
                                      : is_store    ? for_each_thread<&Copy::store_tile>
                                                    : for_each_thread<&Copy::load_tile>,
                                      inputs);
  instruction.space = to;
  d.kernel().has_asynchronous_work = true;
  if (reduces && is_of_tensor && !is_store) throw Lacking{};
  if (reduces) make_reduction(d, instruction);
}

void decode_register_store(Decoder& d) {
  d.ignore({"weak", "relaxed", "cluster", "v2", "v4"});
  d.required({"mbarrier::complete_tx::bytes"});
  const Space space = d.space();
  Slots inputs{d.generic(d.address(0, space)), d.constant(0), d.generic(d.address(2, space)),
               d.constant(only_destination)};
  for (const Operand& value : d.items(1)) inputs.push_back(d.in(value, d.type()));
  const std::size_t bytes = d.items(1).size() * d.type().bytes();
  if (bytes != 4 && bytes != 8 && bytes != 16) throw Lacking{};
  Instruction& instruction = d.effect(for_each_thread<&Copy::store_registers>, inputs);
  instruction.space = Space::cluster;
  if (d.name() == "red") make_reduction(d, instruction);
}

void commit(const Instruction& /*instruction*/, Warp& warp, Mask lanes) {
  for (const Engine engine : {Engine::bulk_reads, Engine::bulk_writes}) commit_group(warp, lanes, engine);
}

void decode_wait(Decoder& d) {
  for (const Engine engine : {Engine::bulk_reads, Engine::bulk_writes}) {
    Instruction& wait = d.effect([](const Instruction& instruction, Warp& warp, Mask lanes) {
      await_groups(warp, lanes, static_cast<Engine>(instruction.immediate), instruction.mode);
    });
    wait.immediate = static_cast<u64>(engine);
    wait.mode = static_cast<u32>(d.operand(0).value);
    if (d.has("read")) return;
  }
}

}  // namespace

Opcodes bulk_opcodes() {
  return {{"cp.async.bulk", [](Decoder& d) { decode_bulk_copy(d, false, false); }},
          {"cp.async.bulk.tensor", [](Decoder& d) { decode_bulk_copy(d, true, false); }},
          {"cp.reduce.async.bulk", [](Decoder& d) { decode_bulk_copy(d, false, true); }},
          {"cp.reduce.async.bulk.tensor", [](Decoder& d) { decode_bulk_copy(d, true, true); }},
          {"cp.async.bulk.prefetch", [](Decoder& d) { d.ignore_all(); }},
          {"cp.async.bulk.commit_group", [](Decoder& d) { d.effect(commit); }},
          {"cp.async.bulk.wait_group", decode_wait},
          {"st.async", decode_register_store},
          {"red.async", decode_register_store}};
}

}  // namespace conformance::ptx
