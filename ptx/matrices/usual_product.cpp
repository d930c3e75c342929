#include "ptx/matrices/usual_product.hpp"

#include "ptx/instructions/floats.hpp"
#include "ptx/matrices/matrix_products.hpp"

namespace conformance::ptx {
namespace {

using Ints [[gnu::vector_size(32)]] = s32;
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

/// Toward zero. Each part is below 2^31, but their sum need not be.
Floats sum_of(Ints one, Ints other) {
  const Floats high =
      __builtin_convertvector((one >> 8) + (other >> 8) + (((one & 255) + (other & 255)) >> 8), Floats) * 256;
  const Floats low = __builtin_convertvector((one + other) & 255, Floats);
  const Floats nearest = high + low;
  return std::bit_cast<Floats>(std::bit_cast<Ints>(nearest) + ((low - (nearest - high)) * nearest < 0));
}

Ints exponents_of(Words floats) { return std::bit_cast<Ints>(floats >> 23 & 0xFF) - 127; }

bool is_moderate(std::span<const Slot> accumulator, Frame frame) {
  Ints extreme{};
  for (const Slot slot : accumulator) {
    for (std::size_t first = 0; first < warp_size; first += 8) {
      const Words own = load_from(frame.in(slot) + first);
      extreme |= (own << 1 != 0) & (larger(exponents_of(own), -exponents_of(own)) > moderate_exponent);
    }
  }
  return is_zero(std::bit_cast<Words>(extreme));
}

/// For 8 columns. Each step goes through all rows, since one row alone is a chain too long to overlap.
void add_products(const Pairs* a, const Pairs* b, std::array<Words, rows>& c) {
  std::array<Ints, rows> largest;
  for (std::size_t row = 0; row < rows; ++row) {
    std::array<Shorts, 2> pairs{Shorts{} - 100, Shorts{} - 100};
#pragma GCC unroll 8
    for (std::size_t k = 0; k < 8; ++k)
      pairs[k % 2] = larger(pairs[k % 2], std::bit_cast<Shorts>(Words{} + a[row].exponents[k]) +
                                              load_from<Shorts>(b[k].exponents.data()));
    const auto both = std::bit_cast<Ints>(larger(pairs[0], pairs[1]));
    largest[row] = larger(exponents_of(c[row]), larger(both >> 16, both << 16 >> 16));
  }
  std::array<std::array<Ints, 2>, rows> sums;
  for (std::size_t row = 0; row < rows; row += 2) {
    std::array<Floats, 2> scales;
    std::array<std::array<Ints, 2>, 2> own{};
#pragma GCC unroll 2
    for (std::size_t i = 0; i < 2; ++i) {
      scales[i] = std::bit_cast<Floats>((127 + kept_bits - largest[row + i]) << 23);
      own[i][0] = __builtin_convertvector(std::bit_cast<Floats>(c[row + i]) * scales[i], Ints);
    }
#pragma GCC unroll 16
    for (std::size_t k = 0; k < 16; ++k) {
      const auto of_b = load_from<Floats>(b[k / 2].values[k % 2].data());
#pragma GCC unroll 2
      for (std::size_t i = 0; i < 2; ++i)
        own[i][k % 2] += __builtin_convertvector(a[row + i].values[k % 2][k / 2] * of_b * scales[i], Ints);
    }
    sums[row] = own[0];
    sums[row + 1] = own[1];
  }
  for (std::size_t row = 0; row < rows; ++row)
    c[row] = std::bit_cast<Words>(sum_of(sums[row][0], sums[row][1]) *
                                  std::bit_cast<Floats>((127 - kept_bits + largest[row]) << 23));
}

}  // namespace

[[gnu::always_inline]] inline void UsualFactor::take(std::size_t place, Words words) {
  const std::int16_t bias = is_bfloat_ ? 127 : 15;
  const std::int16_t most = is_bfloat_ ? moderate_exponent : bias;
  constexpr std::int16_t of_zero = -1000;
  const Shorts magnitudes = std::bit_cast<Shorts>(words) & 0x7FFF;
  const Shorts exponents = larger(is_bfloat_ ? magnitudes >> 7 : magnitudes >> 10, Shorts{} + 1) - bias;
  extreme_ |= std::bit_cast<Words>((magnitudes != 0) & (larger(exponents, -exponents) > most));
  const std::array values =
      is_bfloat_ ? std::array{std::bit_cast<Floats>(words << 16), std::bit_cast<Floats>(words & ~0xFFFFU)}
                 : from_float16(words);
  Pairs& own = pairs_[place];
  store_at(own.values[0].data(), values[0]);
  store_at(own.values[1].data(), values[1]);
  store_at(own.exponents.data(), magnitudes == 0 ? Shorts{} + of_zero : exponents);
}

void UsualFactor::take_rows_of_registers(const Slot* slots, Frame frame) {
  for (std::size_t row = 0; row < rows; ++row) {
    const auto part = [&](std::size_t half) {
      return load_from<FourWords>(frame.in(slots[row / 8 + 2 * half]) + row % 8 * 4);
    };
    take(row, joined(part(0), part(1)));
  }
}

void UsualFactor::take_rows(const std::byte* lines) {
  for (std::size_t row = 0; row < rows; ++row) take(row, load_from(lines + row * line_bytes));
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
}

void UsualFactor::take_columns_of_registers(const Slot* slots, Frame frame) {
  for (std::size_t half = 0; half < 2; ++half) {
    const u32* const cells = frame.in(slots[half]);
    const std::array words =
        across_columns([&](std::size_t column) { return load_from<FourWords>(cells + 4 * column); });
    for (std::size_t i = 0; i < 4; ++i) take(4 * half + i, words[i]);
  }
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
}

bool UsualFactor::multiply(const UsualFactor& b, const Slot* in, const Slot* out, Frame frame) const {
  const std::size_t registers = b.pairs_.size() / 2;
  if (!is_zero(extreme_ | b.extreme_) || (in != nullptr && !is_moderate({in, registers}, frame)))
    return false;
  for (std::size_t first = 0; first < registers; first += 4) {
    std::array<Words, rows> c;
    for (std::size_t half = 0; half < 2; ++half) {
      if (in == nullptr) {
        std::fill_n(&c[8 * half], 8, Words{});
        continue;
      }
      const u32* const even = frame.in(in[first + 2 * half]);
      const u32* const odd = frame.in(in[first + 2 * half + 1]);
      for (std::size_t row = 0; row < 8; ++row)
        c[8 * half + row] = joined(load_from<FourWords>(even + 4 * row), load_from<FourWords>(odd + 4 * row));
    }
    add_products(pairs_.data(), &b.pairs_[2 * first], c);
    for (std::size_t half = 0; half < 2; ++half) {
      u32* const even = frame.out(out[first + 2 * half]);
      u32* const odd = frame.out(out[first + 2 * half + 1]);
      for (std::size_t row = 0; row < 8; ++row) {
        store_at(even + 4 * row, low_half_of(c[8 * half + row]));
        store_at(odd + 4 * row, high_half_of(c[8 * half + row]));
      }
    }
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
