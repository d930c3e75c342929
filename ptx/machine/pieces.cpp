#include "ptx/machine/pieces.hpp"

#include <algorithm>

#include "ptx/machine/transfer.hpp"

namespace conformance::ptx {
namespace {

using Places = std::array<std::uint32_t, warp_size>;

/// Cuts the pieces into accesses such as a warp could make. `visit` gets each with the places of its bytes.
template <class Visit>
void for_each_access(Access access, const Pieces& pieces, Visit visit) {
  Reach reach{};
  Places places{};
  unsigned count = 0;
  const auto flush = [&] {
    if (count == 0) return;
    reach.lanes = all_lanes >> (warp_size - count);
    visit(access, reach, places);
    reach.offsets.steps = {};
    count = 0;
  };
  for (const Piece& piece : pieces) {
    for (std::uint32_t done = 0; done < piece.bytes; done += access.bytes) {
      const std::uint64_t offset = piece.offset + done;
      const unsigned aligned = 1U << std::countr_zero(offset | Stored::most_bytes);
      const unsigned bytes = std::min(aligned, std::bit_floor(piece.bytes - done));
      if (count == warp_size || piece.area != reach.area || bytes != access.bytes ||
          !reach.offsets.can_hold(offset))
        flush();
      if (count == 0) reach.offsets.start = Offsets::start_near(offset);
      reach.area = piece.area;
      access.bytes = bytes;
      reach.offsets.set(count, offset);
      places[count++] = piece.place + done;
    }
  }
  flush();
}

void copy_bytes(std::byte* to, const std::byte* from, unsigned bytes) {
  // A constant size spares the usual copy a call.
  bytes == Stored::most_bytes ? std::memcpy(to, from, Stored::most_bytes) : std::memcpy(to, from, bytes);
}

void stage(const Access& access, const Reach& reach, const Places& places, Staged& staged) {
  const bool is_unwritten = begin_read(access, reach).is_unwritten;
  if (is_unwritten) staged.differences.resize(staged.values.size());
  for_each_lane(reach.lanes, [&](unsigned i) {
    copy_bytes(&staged.values[places[i]], reach.area->data + reach.offsets[i], access.bytes);
    if (is_unwritten)
      copy_bytes(&staged.differences[places[i]], &reach.area->difference[reach.offsets[i]], access.bytes);
  });
}

void combine(const Reduction& reduction, const Piece& piece, const Staged& old, Staged& staged) {
  const unsigned bytes = reduction.type.bytes();
  for (std::uint32_t place = piece.place; place < piece.place + piece.bytes; place += bytes) {
    const auto element = [&](const std::vector<std::byte>& all) {
      std::uint64_t bits = 0;
      if (!all.empty()) std::memcpy(&bits, &all[place], bytes);
      return bits;
    };
    const auto result = [&](std::uint64_t there, std::uint64_t given) {
      return reduction.work({.a = there, .b = given, .type = reduction.type, .mode = reduction.mode});
    };
    const std::uint64_t value = result(element(old.values), element(staged.values));
    if (!staged.differences.empty()) {
      const std::uint64_t difference = value ^ result(element(old.values) ^ element(old.differences),
                                                      element(staged.values) ^ element(staged.differences));
      std::memcpy(&staged.differences[place], &difference, bytes);
    }
    std::memcpy(&staged.values[place], &value, bytes);
  }
}

}  // namespace

void read_pieces(const Instruction& instruction, Warp& warp, const Asynchrony& asynchrony,
                 const Pieces& pieces, Staged& staged) {
  for_each_access({instruction, warp, Space::generic, 0, Use::read, &asynchrony}, pieces,
                  [&](const Access& access, const Reach& reach, const Places& places) {
                    stage(access, reach, places, staged);
                  });
}

void write_pieces(const Instruction& instruction, Warp& warp, const Asynchrony& asynchrony,
                  const Pieces& pieces, Staged staged, const Reduction& reduction) {
  const Access whole{
      instruction, warp, Space::generic, 0, reduction.work != nullptr ? Use::update : Use::write,
      &asynchrony};
  if (whole.use == Use::update) {
    Staged old(staged.values.size());
    for_each_access(whole, pieces, [&](const Access& access, const Reach& reach, const Places& places) {
      stage(access, reach, places, old);
    });
    if (!old.differences.empty()) staged.differences.resize(staged.values.size());
    for (const Piece& piece : pieces) combine(reduction, piece, old, staged);
  }
  warp.block.has_moved_on = true;
  Stored stored;
  stored.has_differences = !staged.differences.empty();
  for_each_access(whole, pieces, [&](const Access& access, const Reach& reach, const Places& places) {
    for_each_lane(reach.lanes, [&](unsigned i) {
      const std::size_t place = std::size_t{i} * access.bytes;
      copy_bytes(&stored.values[place], &staged.values[places[i]], access.bytes);
      if (stored.has_differences)
        copy_bytes(&stored.differences[place], &staged.differences[places[i]], access.bytes);
    });
    write(access, reach, stored);
  });
}

}  // namespace conformance::ptx
