#include "ptx/matrices/usual_product.hpp"

#include "ptx/instructions/floats.hpp"
#include "ptx/matrices/matrix_products.hpp"

namespace conformance::ptx {
namespace {

using Shorts [[gnu::vector_size(32)]] = std::int16_t;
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

struct Unpacked {
  std::array<Floats, 2> values;
  Words depths;
};

/// Sets bits of `extreme` for the elements that are not moderate.
[[gnu::always_inline]] inline Unpacked unpacked(Words words, bool is_bfloat, Words& extreme) {
  const std::int16_t bias = is_bfloat ? 127 : 15;
  const std::int16_t most = is_bfloat ? moderate_exponent : bias;
  const Shorts magnitudes = std::bit_cast<Shorts>(words) & 0x7FFF;
  const Shorts exponents = larger(is_bfloat ? magnitudes >> 7 : magnitudes >> 10, Shorts{} + 1) - bias;
  extreme |= std::bit_cast<Words>((magnitudes != 0) & (larger(exponents, -exponents) > most));
  return {is_bfloat ? std::array{std::bit_cast<Floats>(words << 16), std::bit_cast<Floats>(words & ~0xFFFFU)}
                    : from_float16(words),
          std::bit_cast<Words>(magnitudes == 0 ? Shorts{} + depth_of_zero : depth_of_one - exponents)};
}

/// Calls `put` with the number of each of the four words of two rows, and with four copies of that for each
/// row.
template <class Vector, class Put>
[[gnu::always_inline]] inline void spread(Vector words, Put put) {
  put(0, __builtin_shufflevector(words, words, 0, 0, 0, 0, 4, 4, 4, 4));
  put(1, __builtin_shufflevector(words, words, 1, 1, 1, 1, 5, 5, 5, 5));
  put(2, __builtin_shufflevector(words, words, 2, 2, 2, 2, 6, 6, 6, 6));
  put(3, __builtin_shufflevector(words, words, 3, 3, 3, 3, 7, 7, 7, 7));
}

/// `part` gives four words of a column. This gives each of them for all columns.
template <class Part>
std::array<Words, 4> across_columns(Part part) {
  return transposed_fours({joined(part(0), part(1)), joined(part(2), part(3)), joined(part(4), part(5)),
                           joined(part(6), part(7))});
}

}  // namespace

[[gnu::always_inline]] inline void UsualColumns::take(std::size_t place, Words words) {
  const Unpacked own = unpacked(words, is_bfloat_, extreme_);
  store_at(pairs_[place].values[0].data(), own.values[0]);
  store_at(pairs_[place].values[1].data(), own.values[1]);
  store_at(pairs_[place].depths.data(), own.depths);
}

void UsualColumns::pack_depths() {
  for (std::size_t first = 0; first < pairs_.size(); first += 8) {
    for (std::size_t place = first; place < first + 4; ++place)
      store_at(pairs_[place].depths.data(),
               load_from(pairs_[place].depths.data()) | load_from(pairs_[place + 4].depths.data()) << 8);
  }
}

void UsualColumns::take_lines(const std::byte* lines) {
  for (std::size_t first = 0; first < pairs_.size(); first += 4) {
    const std::byte* const start = lines + first / 8 * 8 * line_bytes + first % 8 * sizeof(u32);
    const std::array words =
        across_columns([&](std::size_t column) { return load_from<FourWords>(start + column * line_bytes); });
    for (std::size_t i = 0; i < 4; ++i) take(first + i, words[i]);
  }
  pack_depths();
}

void UsualColumns::take_registers(const Slot* slots, Frame frame) {
  for (std::size_t half = 0; half < 2; ++half) {
    const u32* const cells = frame.in(slots[half]);
    const std::array words =
        across_columns([&](std::size_t column) { return load_from<FourWords>(cells + 4 * column); });
    for (std::size_t i = 0; i < 4; ++i) take(4 * half + i, words[i]);
  }
  pack_depths();
}

void UsualColumns::take_transposed(const std::byte* terms) {
  const std::size_t columns = pairs_.size();
  for (std::size_t place = 0; place < columns; ++place) {
    const std::byte* const start = terms + (place % 8 * 2 * columns + place / 8 * 8) * sizeof(u16);
    const auto first = load_from<EightHalves>(start);
    const auto second = load_from<EightHalves>(start + columns * sizeof(u16));
    const auto words = std::bit_cast<Words>(
        __builtin_shufflevector(first, second, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
    take(place, __builtin_shufflevector(words, words, 0, 2, 4, 6, 1, 3, 5, 7));
  }
  pack_depths();
}

/// `half_of_rows` gives the first or last eight terms of a row and of the next.
template <class HalfOfRows>
void UsualRows::take(Type type, HalfOfRows half_of_rows) {
  const bool is_bfloat = type == types::bf16;
  Words extreme{};
  for (std::size_t row = 0; row < rows; row += 2) {
    Words depths{};
#pragma GCC unroll 2
    for (std::size_t half = 0; half < 2; ++half) {
      const Unpacked own = unpacked(half_of_rows(row, half), is_bfloat, extreme);
      depths |= own.depths << 8 * half;
#pragma GCC unroll 2
      for (std::size_t parity = 0; parity < 2; ++parity) {
        spread(own.values[parity], [&](std::size_t word, Floats copies) {
          store_at(&rows_.terms[8 * half + 2 * word + parity][4 * row], copies);
        });
      }
    }
    spread(depths, [&](std::size_t word, Words copies) { store_at(&rows_.depths[word][4 * row], copies); });
  }
  extreme_ = extreme;
}

UsualRows::UsualRows(Type type, const Slot* slots, Frame frame) {
  take(type, [=](std::size_t row, std::size_t half) {
    return load_from(frame.in(slots[row / 8 + 2 * half]) + row % 8 * 4);
  });
}

UsualRows::UsualRows(Type type, const std::byte* lines) {
  take(type, [=](std::size_t row, std::size_t half) {
    const std::byte* const start = lines + row * line_bytes + half * sizeof(FourWords);
    return joined(load_from<FourWords>(start), load_from<FourWords>(start + line_bytes));
  });
}

bool UsualRows::multiply(const UsualColumns& b, const Slot* in, const Slot* out, Frame frame) const {
  const std::span<const Pairs> pairs = b.pairs();
  if (!is_zero(extreme_) || pairs.empty()) return false;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw")) return add_usual_products<16>(rows_, pairs, in, out, frame);
#endif
  return add_usual_products<8>(rows_, pairs, in, out, frame);
}

bool try_usual_product(const Instruction& instruction, Frame frame, Mask lanes) {
  if (instruction.mode != std::bit_cast<u32>(Shape{16, 8, 16}) ||
      instruction.immediate != std::bit_cast<u64>(ProductForm{}) || lanes != all_lanes ||
      instruction.type != instruction.source_type ||
      (instruction.type != types::bf16 && instruction.type != types::f16))
    return false;
  alignas(64) std::array<Pairs, 8> room;
  const UsualRows a(instruction.type, instruction.in.data(), frame);
  UsualColumns b(instruction.type, room);
  b.take_registers(&instruction.in[4], frame);
  return a.multiply(b, &instruction.in[6], instruction.out.data(), frame);
}

}  // namespace conformance::ptx
