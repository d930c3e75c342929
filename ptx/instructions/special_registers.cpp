#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {
namespace {

u32 along(Dim3 index, u32 axis) { return std::array{index.x, index.y, index.z}[axis]; }

/// `Value` takes the warp, a lane and the axis.
template <class Value>
void read(const Instruction& instruction, Warp& warp, Mask lanes) {
  using Cell = decltype(Value{}(warp, 0U, 0U));
  std::array<Cell, warp_size> values;
  for (unsigned lane = 0; lane < warp_size; ++lane) values[lane] = Value{}(warp, lane, instruction.mode);
  warp.in_each_frame([&](Frame frame) { put(frame, instruction.out[0], values, lanes); });
}

struct Special {
  template <class Value>
  Special(Value /*captures_nothing*/, Known as = Known::none)
      : work(read<Value>),
        known(as),
        type(sizeof(Value{}(std::declval<Warp&>(), 0U, 0U)) == 8 ? types::b64 : types::b32) {}  // NOLINT

  Effect work;
  Known known;
  Type type;
};

/// Code that waits for the clock should not have to wait long.
u64 next_cycle(Warp& warp, unsigned lane) { return warp.block.cycles += lane == 0 ? 1024 : 0; }

const std::map<std::string_view, Special>& specials() {
  using L = unsigned;
  static const std::map<std::string_view, Special> table{
      {"%tid",
       {[](Warp& w, L lane, u32 axis) { return w.surroundings.thread_index[axis][lane]; },
        Known::thread_index}},
      {"%ntid", {[](Warp& w, L, u32 axis) { return along(w.block.launch.block, axis); }, Known::block_size}},
      {"%ctaid", {[](Warp& w, L, u32 axis) { return along(w.block.index, axis); }, Known::block_index}},
      {"%nctaid", [](Warp& w, L, u32 axis) { return along(w.block.launch.grid, axis); }},
      {"%clusterid", [](Warp& w, L, u32 axis) { return along(w.block.cluster.index, axis); }},
      {"%nclusterid", [](Warp& w, L, u32 axis) { return along(w.block.launch.clusters(), axis); }},
      {"%cluster_ctaid",
       [](Warp& w, L, u32 axis) { return along(w.block.launch.cluster().at(w.block.rank), axis); }},
      {"%cluster_nctaid", [](Warp& w, L, u32 axis) { return along(w.block.launch.cluster(), axis); }},
      {"%cluster_ctarank", [](Warp& w, L, u32) { return w.block.rank; }},
      {"%cluster_nctarank", [](Warp& w, L, u32) { return static_cast<u32>(w.block.cluster.blocks.size()); }},
      {"%is_explicit_cluster", [](Warp& w, L, u32) { return w.block.launch.given_cluster ? 1U : 0U; }},
      {"%laneid", [](Warp&, L lane, u32) { return lane; }},
      {"%warpid", [](Warp& w, L, u32) { return w.index; }},
      {"%nwarpid", [](Warp&, L, u32) { return 64U; }},
      {"%smid",
       [](Warp& w, L, u32) {
         return static_cast<u32>(w.block.number % w.block.launch.settings.multiprocessors);
       }},
      {"%nsmid", [](Warp& w, L, u32) { return w.block.launch.settings.multiprocessors; }},
      {"%lanemask_eq", [](Warp&, L lane, u32) { return 1U << lane; }},
      {"%lanemask_lt", [](Warp&, L lane, u32) { return (1U << lane) - 1; }},
      {"%lanemask_le", [](Warp&, L lane, u32) { return (2U << lane) - 1; }},
      {"%lanemask_gt", [](Warp&, L lane, u32) { return ~1U << lane; }},
      {"%lanemask_ge", [](Warp&, L lane, u32) { return ~0U << lane; }},
      {"%dynamic_smem_size",
       [](Warp& w, L, u32) { return static_cast<u32>(w.block.launch.dynamic_shared_bytes); }},
      {"%total_smem_size", [](Warp& w, L, u32) { return static_cast<u32>(w.block.shared_data.size()); }},
      {"%clock", [](Warp& w, L lane, u32) { return static_cast<u32>(next_cycle(w, lane)); }},
      {"%clock64", [](Warp& w, L lane, u32) { return next_cycle(w, lane); }},
      {"%globaltimer", [](Warp& w, L lane, u32) { return next_cycle(w, lane); }},
      // Cooperative groups look here for what the grid meets at.
      {"%envreg1", [](Warp& w, L, u32) { return static_cast<u32>(w.block.launch.grid_workspace >> 32); }},
      {"%envreg2", [](Warp& w, L, u32) { return static_cast<u32>(w.block.launch.grid_workspace); }},
  };
  return table;
}

}  // namespace

Slot special_register(Decoder& decoder, std::string_view name) {
  const std::size_t dot = name.find('.');
  const Special& special = specials().at(name.substr(0, dot));
  const std::size_t axis = dot == std::string_view::npos ? 0 : std::string_view("xyz").find(name.back());
  if (axis == std::string_view::npos) throw Lacking{};
  decoder.effect(special.work).mode = static_cast<u32>(axis);
  decoder.last().only_fills_registers = true;
  decoder.last().known = special.known;
  const Slot value = decoder.last().out.emplace_back(decoder.temporary(special.type));
  if (name != "%is_explicit_cluster") return value;
  return decoder.compute(lanewise<bool, u32>([](u32 a) { return a != 0; }), types::pred, {value});
}

}  // namespace conformance::ptx
