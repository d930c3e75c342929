// Moving fragments of matrices between memory and a warp's registers.
#include "ptx/instructions/opcodes.hpp"
#include "ptx/matrices/fragments.hpp"
#include "ptx/matrices/matrix_products.hpp"

namespace conformance::ptx {
namespace {

using Row = std::array<u32, warp_size>;

Row transposed(const Row& tile) {
  Row result;
  const auto* const from = reinterpret_cast<const u16*>(tile.data());
  auto* const to = reinterpret_cast<u16*>(result.data());
  for (unsigned i = 0; i < 64; ++i) to[i] = from[i % 8 * 8 + i / 8];
  return result;
}

/// From 8 lanes that each hold a row in 4 registers to one register of all lanes, for each result.
void spread_rows(const Instruction& instruction, Frame frame, Mask lanes) {
  const std::array words{frame.in(instruction.in[0]), frame.in(instruction.in[1]),
                         frame.in(instruction.in[2]), frame.in(instruction.in[3])};
  for (std::size_t matrix = 0; matrix < instruction.out.size(); ++matrix) {
    alignas(64) Row tile;
#pragma GCC unroll 1
    for (std::size_t row = 0; row < 8; ++row) {
#pragma GCC unroll 4
      for (std::size_t word = 0; word < 4; ++word) tile[4 * row + word] = words[word][8 * matrix + row];
    }
    put(frame, instruction.out[matrix], instruction.mode != 0 ? transposed(tile) : tile, lanes);
  }
}

void collect_rows(const Instruction& instruction, Frame frame, Mask lanes) {
  std::array<Row, 4> words{};
  for (std::size_t matrix = 0; matrix + 1 < instruction.in.size(); ++matrix) {
    Row tile;
    std::copy_n(frame.in(instruction.in[matrix]), warp_size, tile.begin());
    if (instruction.mode != 0) tile = transposed(tile);
    for (unsigned i = 0; i < warp_size; ++i) words[i % 4][8 * matrix + i / 4] = tile[i];
  }
  for (unsigned word = 0; word < 4; ++word) put(frame, instruction.out[word], words[word], lanes);
}

/// Returns the lanes that give addresses.
Mask read_tiles(Decoder& d, std::size_t place) {
  d.required({"m8n8"});
  const u32 count = 1U << d.required({"x1", "x2", "x4"});
  if (d.type().bits != 16 || d.items(place).size() != count) throw Lacking{};
  return static_cast<Mask>(low_bits(8 * count));
}

Slots four_words(Decoder& d) {
  return {d.temporary(types::b32), d.temporary(types::b32), d.temporary(types::b32), d.temporary(types::b32)};
}

void load_tiles(Decoder& d) {
  const Mask givers = read_tiles(d, 0);
  const Slots words = four_words(d);
  emit_joint_access(d);
  emit_load(d, d.address(1, d.space()), types::b32, words.size()).lanes = givers;
  d.last().needs_shared = true;
  d.last().out = words;
  emit_joint_access(d, words).pure = spread_rows;
  d.last().mode = d.has("trans") ? 1 : 0;
  d.assign_results(d.items(0), types::b32);
}

void store_tiles(Decoder& d) {
  const Mask givers = read_tiles(d, 1);
  Slots tiles;
  for (const Operand& item : d.items(1)) tiles.push_back(d.in(item, types::b32));
  const Slots words = four_words(d);
  emit_joint_access(d, tiles).pure = collect_rows;
  d.last().mode = d.has("trans") ? 1 : 0;
  d.last().out = words;
  emit_store(d, d.address(0, d.space()), types::b32, words).lanes = givers;
  d.last().needs_shared = true;
  emit_joint_access(d);
}

void transpose_tile(Decoder& d) {
  d.required({"m8n8"});
  d.required({"trans"});
  emit_convergence(d, {d.in(1, types::b32)}).pure = [](const Instruction& instruction, Frame frame,
                                                       Mask lanes) {
    Row tile;
    std::copy_n(frame.in(instruction.in[0]), warp_size, tile.begin());
    put(frame, instruction.out[0], transposed(tile), lanes);
  };
  d.assign_results(d.items(0), types::b32);
}

/// A fragment's place in memory.
class StoredFragment {
 public:
  StoredFragment(Decoder& d, std::size_t address_place)
      : d_(d),
        fragment_{static_cast<Fragment::Role>(std::min(d.required({"a", "b", "c", "d"}), 2U)), read_shape(d),
                  d.type()},
        lines_are_dense_((d.required({"row", "col"}) == 0) != (fragment_.role == Fragment::b)),
        start_(d.address(address_place, d.space())),
        stride_(d.operand_count() > 2
                    ? d.in(2, types::u32)
                    : d.constant(lines_are_dense_ ? fragment_.length() : fragment_.lines())),
        lane_(special_register(d, "%laneid")) {
    if (start_.base.width == Slot::Width::narrow)
      start_.base = d.extended(start_.base, types::u32, types::b64);
    if (fragment_.element.bytes() == 0 || !is_of_one_warp(fragment_.shape)) throw Lacking{};
    constexpr unsigned line_alignment = 16;
    emit_alignment_check(d, start_.base, start_.offset, line_alignment, "a matrix's address");
    emit_alignment_check(d, stride_, 0, line_alignment / fragment_.element.bytes(), "a matrix's stride");
  }

  const Fragment& fragment() const { return fragment_; }
  /// A register's elements are moved at once where they are neighbours.
  unsigned pieces() const { return lines_are_dense_ ? 1 : fragment_.per_register(); }
  Type piece() const {
    return types::b32.with_bits(fragment_.per_register() * fragment_.element.bits / pieces());
  }

  Decoder::Address address_of(unsigned number, unsigned piece) const {
    const Fragment::Spot spot = fragment_.spot_of(number * fragment_.per_register() + piece);
    const Pure moved =
        lanewise<u32, u32, u32, u32, u32, u32>([](u32 lane, u32 shift, u32 kept, u32 step, u32 first) {
          return (lane >> shift & kept) * step + first;
        });
    const Slot line = d_.compute(
        moved, types::u32, {lane_, d_.constant(2), d_.constant(7), d_.constant(1), d_.constant(spot.line)});
    const Slot along = d_.compute(
        moved, types::u32,
        {lane_, d_.constant(0), d_.constant(3), d_.constant(fragment_.run()), d_.constant(spot.along)});
    const Pure placed =
        lanewise<u64, u64, u32, u32, u32, u32>([](u64 start, u64 major, u64 stride, u64 minor, u64 bytes) {
          return start + (major * stride + minor) * bytes;
        });
    const Slots inputs{start_.base, lines_are_dense_ ? line : along, stride_, lines_are_dense_ ? along : line,
                       d_.constant(fragment_.element.bytes())};
    return {start_.space, d_.compute(placed, types::b64, inputs), start_.offset};
  }

 private:
  Decoder& d_;
  Fragment fragment_;
  bool lines_are_dense_;
  Decoder::Address start_;
  Slot stride_;
  Slot lane_;
};

void load_fragment(Decoder& d) {
  emit_joint_access(d);
  const StoredFragment stored(d, 1);
  Slots values;
  for (unsigned number = 0; number < stored.fragment().registers(); ++number) {
    Slots pieces;
    for (unsigned piece = 0; piece < stored.pieces(); ++piece)
      pieces.push_back(emit_load(d, stored.address_of(number, piece), stored.piece(), 1)
                           .out.emplace_back(d.temporary(stored.piece())));
    values.push_back(packed(d, pieces, stored.piece().bits));
  }
  emit_joint_access(d);
  for (std::size_t i = 0; i < d.items(0).size(); ++i)
    d.assign(d.items(0)[i], values.at(i % values.size()), d.type());
}

void store_fragment(Decoder& d) {
  emit_joint_access(d);
  const StoredFragment stored(d, 0);
  if (d.items(1).size() != stored.fragment().registers()) throw Lacking{};
  for (unsigned number = 0; number < stored.fragment().registers(); ++number) {
    const Slot value = d.in(d.items(1)[number], d.type());
    for (unsigned piece = 0; piece < stored.pieces(); ++piece)
      emit_store(d, stored.address_of(number, piece), stored.piece(),
                 {part_of(d, value, piece, stored.piece().bits)});
  }
  emit_joint_access(d);
}

void whole_matrix(Decoder& d) {
  const u32 action = d.required({"load", "store", "mma"});
  action == 0 ? load_fragment(d) : action == 1 ? store_fragment(d) : multiply_matrices(d);
}

}  // namespace

Opcodes matrix_opcodes() {
  return {{"ldmatrix", load_tiles},
          {"stmatrix", store_tiles},
          {"movmatrix", transpose_tile},
          {"wmma", whole_matrix},
          {"mma", multiply_matrices}};
}

}  // namespace conformance::ptx
