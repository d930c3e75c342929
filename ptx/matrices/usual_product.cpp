#include "ptx/matrices/usual_product.hpp"

#ifdef __x86_64__
// That header needs C's name of the type, which GCC gives it and Clang does not.
#define _Bool bool  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
#include <sys/platform/x86.h>
#endif

#include "ptx/instructions/floats.hpp"
#include "ptx/matrices/matrix_products.hpp"

namespace conformance::ptx {
namespace {

using Halves [[gnu::vector_size(32)]] = u16;
using Floats [[gnu::vector_size(32)]] = float;
constexpr std::size_t rows = 16, line_bytes = 32;

std::array<Floats, 2> from_float16(Words words) {
#ifdef __F16C__
  // In two steps, since the host is slow to move single elements between a vector's halves.
  using Longs [[gnu::vector_size(32)]] = u64;
  const auto halves = std::bit_cast<Halves>(words);
  const auto fours = std::bit_cast<Longs>(
      __builtin_shufflevector(halves, halves, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15));
  const auto sorted = std::bit_cast<Words>(__builtin_shufflevector(fours, fours, 0, 2, 1, 3));
  const auto widened = [](FourWords eight) {
    return std::bit_cast<Floats>(_mm256_cvtph_ps(std::bit_cast<__m128i>(eight)));
  };
  return {widened(low_half_of(sorted)), widened(high_half_of(sorted))};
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

template <bool IsBfloat>
class Unpacker {
 public:
  [[gnu::always_inline]] Unpacked operator()(Words words) {
    const Halves magnitudes = std::bit_cast<Halves>(words) & 0x7FFF;
    largest_ = larger(largest_, magnitudes);
    if (IsBfloat) smallest_ = smaller(smallest_, magnitudes - 1);  // So a zero is not the smallest.
    const Halves depths = u16{depth_of_one + bias} - larger(magnitudes >> fraction_bits, Halves{} + 1);
    return {IsBfloat ? std::array{std::bit_cast<Floats>(words << 16), std::bit_cast<Floats>(words & ~0xFFFFU)}
                     : from_float16(words),
            std::bit_cast<Words>(depths | (std::bit_cast<Halves>(magnitudes == 0) & depth_of_zero))};
  }

  bool has_seen_only_moderate() const {
    constexpr u16 most = IsBfloat ? bias + moderate_exponent : 2 * bias;
    constexpr u16 below_least = IsBfloat ? ((bias - moderate_exponent) << fraction_bits) - 1 : 0;
    return is_zero(std::bit_cast<Words>((largest_ >> fraction_bits > most) | (smallest_ < below_least)));
  }

 private:
  static constexpr u16 bias = IsBfloat ? 127 : 15, fraction_bits = IsBfloat ? 7 : 10;
  Halves largest_{}, smallest_ = ~Halves{};
};

/// Gives `work` an unpacker, and returns whether all the elements that it has unpacked are moderate.
template <class Work>
bool unpack_with(Type type, Work work) {
  const auto with = [&](auto unpack) __attribute__((always_inline)) {
    work(unpack);
    return unpack.has_seen_only_moderate();
  };
  return type == types::bf16 ? with(Unpacker<true>{}) : with(Unpacker<false>{});
}

/// `part` gives four words of a column. This gives each of them for all columns.
template <class Part>
std::array<Words, 4> across_columns(Part part) {
  return transposed_fours({joined(part(0), part(1)), joined(part(2), part(3)), joined(part(4), part(5)),
                           joined(part(6), part(7))});
}

}  // namespace

/// `half_of_columns` gives the first or last four words of 8 columns, as `across_columns` does.
template <class HalfOfColumns>
void UsualColumns::take(HalfOfColumns half_of_columns) {
  is_moderate_ = unpack_with(type_, [=, pairs = pairs_](auto& unpack) __attribute__((always_inline)) {
    for (std::size_t first = 0; first < pairs.size(); first += 8) {
      std::array<Words, 4> depths{};
#pragma GCC unroll 2
      for (std::size_t half = 0; half < 2; ++half) {
        const std::array<Words, 4> words = half_of_columns(first, half);
#pragma GCC unroll 4
        for (std::size_t i = 0; i < 4; ++i) {
          const Unpacked own = unpack(words[i]);
          store_at(pairs[first + 4 * half + i].values[0].data(), own.values[0]);
          store_at(pairs[first + 4 * half + i].values[1].data(), own.values[1]);
          depths[i] |= own.depths << 8 * half;
          if (half == 1) store_at(pairs[first + i].depths.data(), depths[i]);
        }
      }
    }
  });
}

void UsualColumns::take_lines(const std::byte* lines) {
  take([=](std::size_t first, std::size_t half) __attribute__((always_inline)) {
    const std::byte* const start = lines + first * line_bytes + half * sizeof(FourWords);
    return across_columns(
        [&](std::size_t column) { return load_from<FourWords>(start + column * line_bytes); });
  });
}

void UsualColumns::take_registers(const Slot* slots, Frame frame) {
  take([=](std::size_t /*first*/, std::size_t half) __attribute__((always_inline)) {
    const u32* const cells = frame.in(slots[half]);
    return across_columns([&](std::size_t column) { return load_from<FourWords>(cells + 4 * column); });
  });
}

void UsualColumns::take_transposed(const std::byte* terms) {
  const std::size_t term_bytes = pairs_.size() * sizeof(u16);
  take([=](std::size_t first, std::size_t half) __attribute__((always_inline)) {
    const auto word = [&](std::size_t number) {
      const std::byte* const start = terms + (8 * half + 2 * number) * term_bytes + first * sizeof(u16);
      // A word of either term has an even and an odd column.
      const auto one = load_from<FourWords>(start);
      const auto other = load_from<FourWords>(start + term_bytes);
      return joined((one & 0xFFFF) | other << 16, one >> 16 | (other & ~0xFFFFU));
    };
    return std::array{word(0), word(1), word(2), word(3)};
  });
}

/// `half_of_rows` gives the first or last eight terms of a row and of the next.
template <class HalfOfRows>
void UsualRows::take(Type type, HalfOfRows half_of_rows) {
  is_moderate_ = unpack_with(type, [=, this](auto& unpack) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (std::size_t row = 0; row < rows; row += 2) {
      Words depths{};
#pragma GCC unroll 2
      for (std::size_t half = 0; half < 2; ++half) {
        const Unpacked own = unpack(half_of_rows(row, half));
        depths |= own.depths << 8 * half;
        store_at(&rows_.values[half][0][4 * row], own.values[0]);
        store_at(&rows_.values[half][1][4 * row], own.values[1]);
      }
      store_at(&rows_.depths[4 * row], depths);
    }
  });
}

UsualRows::UsualRows(Type type, const Slot* slots, Frame frame) {
  const std::array cells{frame.in(slots[0]), frame.in(slots[1]), frame.in(slots[2]), frame.in(slots[3])};
  take(type,
       [=](std::size_t row, std::size_t half) { return load_from(cells[row / 8 + 2 * half] + row % 8 * 4); });
}

UsualRows::UsualRows(Type type, const std::byte* lines) {
  take(type, [=](std::size_t row, std::size_t half) {
    const std::byte* const start = lines + row * line_bytes + half * sizeof(FourWords);
    return joined(load_from<FourWords>(start), load_from<FourWords>(start + line_bytes));
  });
}

bool UsualRows::multiply(const UsualColumns& b, const Slot* in, const Slot* out, Frame frame) const {
  const std::span<const Pairs> pairs = b.pairs();
  if (!is_moderate_ || pairs.empty()) return false;
#ifdef __x86_64__
  // Unlike the compiler's own test, this obeys GLIBC_TUNABLES.
  static const bool has_avx512 = CPU_FEATURE_ACTIVE(AVX512BW);
  if (has_avx512) return add_usual_products<16>(rows_, pairs, in, out, frame);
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
