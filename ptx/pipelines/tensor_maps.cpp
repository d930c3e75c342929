// Reading tensor maps, and changing them on the device.
#include "ptx/pipelines/tensor_maps.hpp"

#include <fmt/core.h>

#include <cstddef>

#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/transfer.hpp"

namespace conformance::ptx {
namespace {

std::pair<Area*, u64> locate_map(const Instruction& instruction, Warp& warp, unsigned lane, u64 address) {
  if (window_of(address) == Window::local || window_of(address) == Window::shared)
    warp.fail(Finding::Kind::address_space,
              "a tensor map in local or shared memory. It must be in global or constant memory, or be a "
              "parameter that is const __grid_constant__",
              instruction, lane);
  return Access{instruction, warp, Space::generic, TensorMap::alignment, Use::read}.locate_stretch(
      address, sizeof(TensorMap), lane, "the fetch of a tensor map");
}

/// Its mode is the copy's number of axes.
void use_map(const Instruction& instruction, Warp& warp, Mask lanes) {
  check_inputs_are_defined(instruction, warp, lanes);
  const Access access{instruction, warp, Space::generic, Stored::most_bytes, Use::read};
  for_each_lane(lanes, [&](unsigned lane) {
    const u64 address = warp.frame.get(instruction.in[0], lane);
    const auto [area, offset] = locate_map(instruction, warp, lane, address);
    for (u64 at = 0; at < sizeof(TensorMap) && area->window == Window::global; at += access.bytes) {
      const Reach reach = Reach::of_one_place(*area, offset + at, 1U << lane);
      if (begin_read(access, reach).is_unwritten)
        warp.check_agreement(1U << lane, "a tensor map", instruction);
      if (at == 0) warp.block.watchers.tell(Topic::order, &Watcher::use_tensor_map, access, reach);
    }
    const TensorMap map = map_at(instruction, warp, lane, address);
    if (map.interleave != 0)
      warp.fail(Finding::Kind::unsupported, "the interpreter lacks tensor maps that interleave", instruction,
                lane);
    std::string flaw = map.flaw();
    if (flaw.empty() && map.last_axis + 1U != instruction.mode)
      flaw = fmt::format("it has {} axes, and the copy has {}", map.last_axis + 1, instruction.mode);
    if (!flaw.empty()) warp.fail(Finding::Kind::trap, "an invalid tensor map: " + flaw, instruction, lane);
  });
}

void replace(Decoder& d) {
  struct Field {
    std::size_t offset;
    unsigned bits;
    /// Zero unless an axis is named.
    unsigned count = 0;
  };
  static constexpr std::array<Field, 10> fields{{{offsetof(TensorMap, address), 64},
                                                 {offsetof(TensorMap, last_axis), 8},
                                                 {offsetof(TensorMap, box), 32, TensorMap::most_axes},
                                                 {offsetof(TensorMap, sizes), 32, TensorMap::most_axes},
                                                 {offsetof(TensorMap, strides), 64, TensorMap::most_axes - 1},
                                                 {offsetof(TensorMap, steps), 8, TensorMap::most_axes},
                                                 {offsetof(TensorMap, element), 8},
                                                 {offsetof(TensorMap, interleave), 8},
                                                 {offsetof(TensorMap, swizzle), 8},
                                                 {offsetof(TensorMap, fills_with_nan), 8}}};
  d.ignore({"tile", "b1024"});
  const Field field =
      fields[d.required({"global_address", "rank", "box_dim", "global_dim", "global_stride", "element_stride",
                         "elemtype", "interleave_layout", "swizzle_mode", "fill_mode"})];
  const u64 axis = field.count != 0 ? d.operand(1).value : 0;
  // The assembler takes a stride of the fifth axis, though there is none.
  if (field.count != 0 && axis >= field.count) return d.ignore_all();
  Decoder::Address address = d.address(0, d.space());
  emit_alignment_check(d, address.base, address.offset, TensorMap::alignment, "a tensor map's address");
  address.offset += field.offset + axis * field.bits / 8;
  const Type type = types::b32.with_bits(field.bits);
  emit_store(d, address, type, {d.in(d.operand_count() - 1, type)});
}

/// Each lane moves one word.
void publish(Decoder& d) {
  d.ignore({"tensormap::generic", "release"});
  const Space to = d.space();
  const Space from = d.space();
  emit_joint_access(d);
  const auto word_at = [&](std::size_t place, Space space) {
    const Slots inputs{d.generic(d.address(place, space)), special_register(d, "%laneid")};
    const Pure work = lanewise<u64, u64, u32>([](u64 start, u64 lane) { return start + 4 * lane; });
    return Decoder::Address{space, d.compute(work, types::b64, inputs), 0};
  };
  const Slot word = emit_load(d, word_at(1, from), types::b32, 1).out.emplace_back(d.temporary(types::b32));
  emit_store(d, word_at(0, to), types::b32, {word});
  emit_joint_access(d);
  emit_fence(d, d.required({"cta", "cluster", "gpu", "sys"}) != 0);
}

}  // namespace

Slot emit_use_of_map(Decoder& decoder, const Operand& map, unsigned axes) {
  const Slot address = decoder.generic(decoder.address(map, Space::generic));
  decoder.effect(use_map, {address}).mode = axes;
  return address;
}

TensorMap map_at(const Instruction& instruction, Warp& warp, unsigned lane, u64 address) {
  const auto [area, offset] = locate_map(instruction, warp, lane, address);
  TensorMap map;
  std::memcpy(&map, area->data + offset, sizeof(map));
  return map;
}

Opcodes tensor_map_opcodes() {
  return {{"tensormap.replace", replace}, {"tensormap.cp_fenceproxy", publish}};
}

}  // namespace conformance::ptx
