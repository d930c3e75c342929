#include "ptx/matrices/usual_product.hpp"

#include "ptx/instructions/floats.hpp"
#include "ptx/matrices/matrix_products.hpp"

namespace conformance::ptx {
namespace {

using Ints [[gnu::vector_size(32)]] = s32;
using Shorts [[gnu::vector_size(32)]] = std::int16_t;
using Bytes [[gnu::vector_size(32)]] = std::uint8_t;
using Floats [[gnu::vector_size(32)]] = float;
using EightHalves [[gnu::vector_size(16)]] = u16;
constexpr std::size_t rows = 16, line_bytes = 32;

std::array<Floats, 2> from_float16(Words words) {
#ifdef __F16C__
  const Shorts halves = std::bit_cast<Shorts>(words);
  const auto widened = [](auto eight) {
    return std::bit_cast<Floats>(_mm256_cvtph_ps(std::bit_cast<__m128i>(eight)));
  };
  return {widened(__builtin_shufflevector(halves, halves, 0, 2, 4, 6, 8, 10, 12, 14)),
          widened(__builtin_shufflevector(halves, halves, 1, 3, 5, 7, 9, 11, 13, 15))};
#else
  std::array<Floats, 2> values;
  for (unsigned i = 0; i < 16; ++i) values[i % 2][i / 2] = ptx::from_float16(words[i / 2] >> i % 2 * 16);
  return values;
#endif
}

/// A term's depth is this less its exponent, so the sum of two is the exponent field of the power of two
/// that aligns their product. That of a zero is beyond all others.
constexpr std::int16_t depth_of_one = (127 + kept_bits) / 2, depth_of_zero = 255;
static_assert(depth_of_one > moderate_exponent && 2 * (depth_of_one + moderate_exponent) < depth_of_zero);

Bytes saturated_sum(Bytes a, Bytes b) {
#ifdef __AVX2__
  return std::bit_cast<Bytes>(_mm256_adds_epu8(std::bit_cast<__m256i>(a), std::bit_cast<__m256i>(b)));
#else
  return smaller(a, ~b) + b;
#endif
}

Words magnitude_of(Ints numbers) { return std::bit_cast<Words>(numbers < 0 ? -numbers : numbers); }

/// Toward zero. Without the first bit that is lost, the nearest float32 is the one below.
Floats cut_off(Words magnitudes) {
  return __builtin_convertvector(std::bit_cast<Ints>(magnitudes & ~(magnitudes >> 24)), Floats);
}

bool is_moderate(std::span<const Slot> accumulator, Frame frame) {
  Words largest{};
  Words least = ~Words{};
  for (const Slot slot : accumulator) {
#pragma GCC unroll 4
    for (std::size_t first = 0; first < warp_size; first += 8) {
      const Words own = load_from(frame.in(slot) + first);
      largest = larger(largest, own + own);
      least = smaller(least, own + own - 1);  // So a zero is not the least.
    }
  }
  return is_zero(std::bit_cast<Words>((largest >= (128U + moderate_exponent) << 24) |
                                      (least < ((127U - moderate_exponent) << 24) - 1)));
}

/// The power of two that makes whole numbers of the bits that are kept, for one row and 8 columns.
[[gnu::always_inline]] inline Words scale_for(const Pairs& a, const Pairs* b, Words c) {
  const auto of_four = [&](std::size_t k) {
    return saturated_sum(std::bit_cast<Bytes>(Words{} + a.depths[k]), load_from<Bytes>(b[k].depths.data()));
  };
  Bytes least = smaller(smaller(of_four(0), of_four(1)), smaller(of_four(2), of_four(3)));
  least = smaller(least, std::bit_cast<Bytes>(std::bit_cast<Words>(least) >> 16));
  // This leaves only the lowest byte, since the others meet a zero.
  least = smaller(least, std::bit_cast<Bytes>(std::bit_cast<Words>(least) >> 8));
  const Words of_c = ((2 * 127U + kept_bits) << 23) - (c & 0x7F800000);
  return smaller(smaller(std::bit_cast<Words>(least) << 23, of_c), Words{} + (253U << 23));
}

/// Where a row of the accumulator lies: its even columns in one register, and its odd ones in the next.
template <class Cell>
struct RowsOfRegisters {
  std::array<Cell*, 4> cells;

  Cell* half(std::size_t row, std::size_t parity) const { return cells[row / 8 * 2 + parity] + row % 8 * 4; }
};

/// For 8 columns. Several rows go side by side, since one alone is a chain too long to overlap.
[[gnu::noinline]] void add_products(const Pairs* a, const Pairs* b, const RowsOfRegisters<const u32>& in,
                                    const RowsOfRegisters<u32>& to) {
  constexpr std::size_t together = 4;
  std::array<Words, rows> scales;
  std::array<Ints, rows> of_c;
#pragma GCC unroll 16
  for (std::size_t row = 0; row < rows; ++row) {
    const Words c = joined(load_from<FourWords>(in.half(row, 0)), load_from<FourWords>(in.half(row, 1)));
    scales[row] = scale_for(a[row], b, c);
    of_c[row] = __builtin_convertvector(std::bit_cast<Floats>(c) * std::bit_cast<Floats>(scales[row]), Ints);
  }
  std::array<Ints, rows> sums;
#pragma GCC unroll 1
  for (std::size_t row = 0; row < rows; row += together) {
    std::array<Ints, together> own{of_c[row], of_c[row + 1], of_c[row + 2], of_c[row + 3]};
#pragma GCC unroll 16
    for (std::size_t k = 0; k < 16; ++k) {
      auto of_b = load_from<Floats>(b[k / 2].values[k % 2].data());
      keep_in_register(of_b);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < together; ++i) {
        own[i] += __builtin_convertvector(
            a[row + i].values[k % 2][k / 2] * of_b * std::bit_cast<Floats>(scales[row + i]), Ints);
        keep_in_register(own[i]);
      }
    }
    std::ranges::copy(own, &sums[row]);
  }
  const RowsOfRegisters<u32> out{{to.cells[0], to.cells[1], to.cells[2], to.cells[3]}};
  const auto put = [&](std::size_t row, Floats magnitudes, Ints signs) {
    const Words unit = ((254U << 23) - scales[row]) | (std::bit_cast<Words>(signs) & 1U << 31);
    const auto result = std::bit_cast<Words>(magnitudes * std::bit_cast<Floats>(unit));
    store_at(out.half(row, 0), low_half_of(result));
    store_at(out.half(row, 1), high_half_of(result));
  };
  Words largest{};
#pragma GCC unroll 16
  for (std::size_t row = 0; row < rows; ++row) {
    largest = larger(largest, magnitude_of(sums[row]));
    put(row, cut_off(magnitude_of(sums[row])), sums[row]);
  }
  // The products come to less than 2^31 and the accumulator to less than 2^26, so a sum can just wrap.
  if (is_zero(std::bit_cast<Words>(largest >= (1U << 31) - (1U << 26)))) [[likely]]
    return;
  for (std::size_t row = 0; row < rows; ++row) {
    const Ints products = sums[row] - of_c[row];
    const Ints has_wrapped = ((sums[row] ^ products) & (sums[row] ^ of_c[row])) < 0;
    const Ints signs = sums[row] ^ has_wrapped;
    const auto whole = std::bit_cast<Words>(signs < 0 ? -sums[row] : sums[row]);
    put(row, whole >> 31 != 0 ? 2 * cut_off(whole >> 1) : cut_off(whole), signs);
  }
}

}  // namespace

[[gnu::always_inline]] inline void UsualFactor::take(std::size_t place, Words words) {
  const std::int16_t bias = is_bfloat_ ? 127 : 15;
  const std::int16_t most = is_bfloat_ ? moderate_exponent : bias;
  const Shorts magnitudes = std::bit_cast<Shorts>(words) & 0x7FFF;
  const Shorts exponents = larger(is_bfloat_ ? magnitudes >> 7 : magnitudes >> 10, Shorts{} + 1) - bias;
  extreme_ |= std::bit_cast<Words>((magnitudes != 0) & (larger(exponents, -exponents) > most));
  const std::array values =
      is_bfloat_ ? std::array{std::bit_cast<Floats>(words << 16), std::bit_cast<Floats>(words & ~0xFFFFU)}
                 : from_float16(words);
  Pairs& own = pairs_[place];
  store_at(own.values[0].data(), values[0]);
  store_at(own.values[1].data(), values[1]);
  store_at(own.depths.data(), magnitudes == 0 ? Shorts{} + depth_of_zero : depth_of_one - exponents);
}

[[gnu::always_inline]] inline void UsualFactor::take_row(std::size_t row, Words words) {
  take(row, words);
  const Words depths = load_from(pairs_[row].depths.data());
  store_at(pairs_[row].depths.data(), low_half_of(depths) | high_half_of(depths) << 8);
}

void UsualFactor::pack_depths_of_columns() {
  for (std::size_t first = 0; first < pairs_.size(); first += 8) {
    for (std::size_t place = first; place < first + 4; ++place)
      store_at(pairs_[place].depths.data(),
               load_from(pairs_[place].depths.data()) | load_from(pairs_[place + 4].depths.data()) << 8);
  }
}

void UsualFactor::take_rows_of_registers(const Slot* slots, Frame frame) {
  for (std::size_t row = 0; row < rows; ++row) {
    const auto part = [&](std::size_t half) {
      return load_from<FourWords>(frame.in(slots[row / 8 + 2 * half]) + row % 8 * 4);
    };
    take_row(row, joined(part(0), part(1)));
  }
}

void UsualFactor::take_rows(const std::byte* lines) {
  for (std::size_t row = 0; row < rows; ++row) take_row(row, load_from(lines + row * line_bytes));
}

namespace {

/// `part` gives four words of a column. This gives each of them for all columns.
template <class Part>
std::array<Words, 4> across_columns(Part part) {
  return transposed_fours({joined(part(0), part(1)), joined(part(2), part(3)), joined(part(4), part(5)),
                           joined(part(6), part(7))});
}

}  // namespace

void UsualFactor::take_columns(const std::byte* lines) {
  for (std::size_t first = 0; first < pairs_.size(); first += 4) {
    const std::byte* const start = lines + first / 8 * 8 * line_bytes + first % 8 * sizeof(u32);
    const std::array words =
        across_columns([&](std::size_t column) { return load_from<FourWords>(start + column * line_bytes); });
    for (std::size_t i = 0; i < 4; ++i) take(first + i, words[i]);
  }
  pack_depths_of_columns();
}

void UsualFactor::take_columns_of_registers(const Slot* slots, Frame frame) {
  for (std::size_t half = 0; half < 2; ++half) {
    const u32* const cells = frame.in(slots[half]);
    const std::array words =
        across_columns([&](std::size_t column) { return load_from<FourWords>(cells + 4 * column); });
    for (std::size_t i = 0; i < 4; ++i) take(4 * half + i, words[i]);
  }
  pack_depths_of_columns();
}

void UsualFactor::take_transposed_columns(const std::byte* terms) {
  const std::size_t columns = pairs_.size();
  for (std::size_t place = 0; place < columns; ++place) {
    const std::byte* const start = terms + (place % 8 * 2 * columns + place / 8 * 8) * sizeof(u16);
    const auto first = load_from<EightHalves>(start);
    const auto second = load_from<EightHalves>(start + columns * sizeof(u16));
    const auto words = std::bit_cast<Words>(
        __builtin_shufflevector(first, second, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
    take(place, __builtin_shufflevector(words, words, 0, 2, 4, 6, 1, 3, 5, 7));
  }
  pack_depths_of_columns();
}

bool UsualFactor::multiply(const UsualFactor& b, const Slot* in, const Slot* out, Frame frame) const {
  const std::size_t registers = b.pairs_.size() / 2;
  if (!is_zero(extreme_ | b.extreme_) || (in != nullptr && !is_moderate({in, registers}, frame)))
    return false;
  static constexpr std::array<u32, warp_size> zeros{};
  for (std::size_t first = 0; first < registers; first += 4) {
    RowsOfRegisters<const u32> from;
    RowsOfRegisters<u32> to;
    for (std::size_t i = 0; i < 4; ++i) {
      from.cells[i] = in != nullptr ? frame.in(in[first + i]) : zeros.data();
      to.cells[i] = frame.out(out[first + i]);
    }
    add_products(pairs_.data(), &b.pairs_[2 * first], from, to);
  }
  return true;
}

bool try_usual_product(const Instruction& instruction, Frame frame, Mask lanes) {
  if (instruction.mode != std::bit_cast<u32>(Shape{16, 8, 16}) ||
      instruction.immediate != std::bit_cast<u64>(ProductForm{}) || lanes != all_lanes ||
      instruction.type != instruction.source_type ||
      (instruction.type != types::bf16 && instruction.type != types::f16))
    return false;
  alignas(64) std::array<Pairs, rows + 8> room;
  UsualFactor a(instruction.type, std::span(room).first(rows));
  UsualFactor b(instruction.type, std::span(room).last(8));
  a.take_rows_of_registers(instruction.in.data(), frame);
  b.take_columns_of_registers(&instruction.in[4], frame);
  return a.multiply(b, &instruction.in[6], instruction.out.data(), frame);
}

}  // namespace conformance::ptx
