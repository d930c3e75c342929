// cp.async, and the groups in which a thread waits for it.
#include <fmt/core.h>

#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/transfer.hpp"

namespace conformance::ptx {
namespace {

/// Reads so many bytes of each lane's source, from `start` on.
void read_for_copy(const Instruction& instruction, Warp& warp, Mask lanes, unsigned start, unsigned bytes,
                   Stored& stored) {
  const Access access{instruction, warp, Space::global, bytes, Use::read};
  const u64 offset = warp.frame.get(instruction.in[2], 0) + start;
  access.for_each_area(instruction.in[1], offset, lanes, [&](const Reach& reach) {
    const bool is_unwritten = begin_read(access, reach).is_unwritten;
    if (is_unwritten && !std::exchange(stored.has_differences, true)) stored.differences = {};
    const std::size_t spacing = instruction.mode;
    const auto copy = [&](Stored::Bytes& to, const std::byte* from, auto size) {
      std::byte* const first = to.data() + start;
      const std::byte* const near = from + reach.offsets.start;
      reach.offsets.for_each_step(reach.lanes, [=](unsigned lane, u32 step) {
        std::memcpy(first + lane * spacing, near + step, size);
      });
    };
    // A constant size spares the usual copy a call.
    bytes == Stored::most_bytes
        ? copy(stored.values, reach.area->data, std::integral_constant<std::size_t, Stored::most_bytes>{})
        : copy(stored.values, reach.area->data, bytes);
    if (is_unwritten) copy(stored.differences, reach.area->difference.data(), bytes);
  });
}

void read_part_for_copy(const Instruction& instruction, Warp& warp, unsigned lane, unsigned wanted,
                        Stored& stored) {
  const unsigned bytes = instruction.mode;
  if (wanted > bytes)
    warp.fail(Finding::Kind::trap,
              fmt::format("an asynchronous copy of {} bytes from a source of {}, which PTX leaves undefined",
                          bytes, wanted),
              instruction, lane);
  const u64 address = warp.frame.get(instruction.in[1], lane) + warp.frame.get(instruction.in[2], 0);
  if (address % bytes != 0)
    warp.fail(Finding::Kind::misaligned, "misaligned asynchronous copy", instruction, lane, address);
  for (unsigned start = 0; start < wanted; start += std::bit_floor(wanted - start))
    read_for_copy(instruction, warp, 1U << lane, start, std::bit_floor(wanted - start), stored);
}

/// It lands at once, and counts as under way until its thread waits for it. The inputs are the two addresses,
/// the source's offset and the bytes to read.
void copy_asynchronously(const Instruction& instruction, Warp& warp, Mask lanes) {
  const unsigned bytes = instruction.mode;
  const u32* const wanted = warp.frame.in(instruction.in[3]);
  const auto lanes_that_want = [&](unsigned count) {
    return lanes & lanes_where([&](std::size_t i) { return load_from(wanted + 8 * i) == count; });
  };
  const Mask whole = lanes_that_want(bytes);
  Stored stored;
  stored.is_in_flight = true;
  if (whole != lanes) stored.values = {};
  if (whole != 0) read_for_copy(instruction, warp, whole, 0, bytes, stored);
  for_each_lane(whole != lanes ? lanes & ~whole & ~lanes_that_want(0) : 0,
                [&](unsigned lane) { read_part_for_copy(instruction, warp, lane, wanted[lane], stored); });

  const Access access{instruction, warp, Space::shared, bytes, Use::write};
  access.for_each_area(instruction.in[0], instruction.immediate, lanes, [&](const Reach& reach) {
    write(access, reach, stored);
    warp.copies.add(reach, bytes);
  });
}

void decode_copy(Decoder& d) {
  if (d.has("commit_group")) {
    d.effect([](const Instruction&, Warp& warp, Mask lanes) { warp.copies.commit(lanes); });
    return;
  }
  if (d.has("wait_all")) {
    d.effect(
        [](const Instruction&, Warp& warp, Mask lanes) { warp.copies.await(warp, lanes, std::nullopt); });
    return;
  }
  if (d.has("wait_group")) {
    d.effect([](const Instruction& instruction, Warp& warp, Mask lanes) {
       warp.copies.await(warp, lanes, instruction.mode);
     }).mode = static_cast<u32>(d.operand(0).value);
    return;
  }
  const std::size_t operands = d.operand_count() - (d.sees("L2::cache_hint") ? 1 : 0);
  ignore_cache_hints(d);
  const u64 bytes = d.operand(2).value;
  if (d.space() != Space::shared || d.space() != Space::global || (bytes != 4 && bytes != 8 && bytes != 16))
    throw Lacking{};
  Slot wanted = d.constant(bytes);
  if (operands > 3 && d.operand(3).kind == Operand::Kind::reg &&
      d.function().registers[d.operand(3).index].is_predicate()) {
    wanted = d.compute(lanewise<u32, u32, bool>([](u32 all, bool ignores) { return ignores ? 0 : all; }),
                       types::u32, {wanted, d.in(3, types::pred)});
  } else if (operands > 3) {
    wanted = d.in(3, types::u32);
  }
  const Decoder::Address to = d.address(0, Space::shared);
  const Decoder::Address from = d.address(1, Space::global);
  Instruction& instruction =
      d.effect(copy_asynchronously, {to.base, from.base, d.constant(from.offset, types::b64), wanted});
  instruction.is_asynchronous_copy = true;
  instruction.immediate = to.offset;
  instruction.mode = static_cast<u32>(bytes);
}

}  // namespace

Opcodes async_copy_opcodes() { return {{"cp.async", decode_copy}}; }

}  // namespace conformance::ptx
