#include "ptx/matrices/usual_sums.hpp"

#include <bit>

namespace conformance::ptx {
namespace {

#ifdef __AVX512BW__
constexpr std::size_t width = 16;
#else
constexpr std::size_t width = 8;
#endif

using Bits [[gnu::vector_size(4 * width)]] = std::uint32_t;
using Ints [[gnu::vector_size(4 * width)]] = std::int32_t;
using Bytes [[gnu::vector_size(4 * width)]] = std::uint8_t;
using Floats [[gnu::vector_size(4 * width)]] = float;

// `repeated` gives four words again and again.
#ifdef __AVX512BW__
Bits repeated(const void* four) {
  return std::bit_cast<Bits>(_mm512_maskz_broadcast_i32x4(0xFFFF, load_from<__m128i>(four)));
}
Bytes saturated_sum(Bits a, Bits b) {
  return std::bit_cast<Bytes>(_mm512_adds_epu8(std::bit_cast<__m512i>(a), std::bit_cast<__m512i>(b)));
}
bool any_reaches(Bits numbers, std::uint32_t limit) {
  return _mm512_cmpge_epu32_mask(std::bit_cast<__m512i>(numbers), std::bit_cast<__m512i>(Bits{} + limit)) !=
         0;
}
#else
#ifdef __AVX2__
Bits repeated(const void* four) {
  return std::bit_cast<Bits>(_mm256_broadcast_ps(static_cast<const __m128*>(four)));
}
Bytes saturated_sum(Bits a, Bits b) {
  return std::bit_cast<Bytes>(_mm256_adds_epu8(std::bit_cast<__m256i>(a), std::bit_cast<__m256i>(b)));
}
#else
Bits repeated(const void* four) { return joined(load_from<FourWords>(four), load_from<FourWords>(four)); }
Bytes saturated_sum(Bits a, Bits b) {
  return smaller(std::bit_cast<Bytes>(a), std::bit_cast<Bytes>(~b)) + std::bit_cast<Bytes>(b);
}
#endif
bool any_reaches(Bits numbers, std::uint32_t limit) {
  return !is_zero(std::bit_cast<Words>(numbers >= limit));
}
#endif

Bits magnitude_of(Ints numbers) { return std::bit_cast<Bits>(numbers < 0 ? -numbers : numbers); }

/// Toward zero. Without the first bit that is lost, the nearest float32 is the one below.
Floats cut_off(Bits magnitudes) {
  return __builtin_convertvector(std::bit_cast<Ints>(magnitudes & ~(magnitudes >> 24)), Floats);
}

bool is_moderate(std::span<const Slot> accumulator, Frame frame) {
  Bits largest{};
  Bits least = ~Bits{};
  for (const Slot slot : accumulator) {
#pragma GCC unroll 4
    for (std::size_t first = 0; first < warp_size; first += width) {
      const auto own = load_from<Bits>(frame.in(slot) + first);
      largest = larger(largest, own + own);
      least = smaller(least, own + own - 1);  // So a zero is not the least.
    }
  }
  return !any_reaches(largest, (128U + moderate_exponent) << 24) &&
         !any_reaches(~least, ~(((127U - moderate_exponent) << 24) - 2));
}

/// Some lanes of one of the four registers that hold 8 columns of the accumulator.
struct Part {
  static constexpr std::size_t of_parity = SpreadRows::lanes / width, count = 2 * of_parity;

  constexpr explicit Part(std::size_t number)
      : parity(number / of_parity), lane(number % of_parity * width) {}

  template <class Cell>
  Cell* within(const std::array<Cell*, 4>& registers) const {
    return registers[lane / warp_size * 2 + parity] + lane % warp_size;
  }

  /// Of its columns.
  std::size_t parity;
  /// Its first, in A.
  std::size_t lane;
};

/// The power of two that makes whole numbers of the bits that are kept.
[[gnu::always_inline]] inline Bits scale_for(const SpreadRows& a, const Pairs* b, Part part, Bits c) {
  const auto of_four = [&](std::size_t k) {
    return saturated_sum(load_from<Bits>(&a.depths[k][part.lane]), repeated(&b[k].depths[4 * part.parity]));
  };
  Bytes least = smaller(smaller(of_four(0), of_four(1)), smaller(of_four(2), of_four(3)));
  least = smaller(least, std::bit_cast<Bytes>(std::bit_cast<Bits>(least) >> 16));
  // This leaves only the lowest byte, since the others meet a zero.
  least = smaller(least, std::bit_cast<Bytes>(std::bit_cast<Bits>(least) >> 8));
  const Bits of_c = ((2 * 127U + kept_bits) << 23) - (c & 0x7F800000);
  return smaller(smaller(std::bit_cast<Bits>(least) << 23, of_c), Bits{} + (253U << 23));
}

/// For 8 columns. Several parts go side by side, since one alone is a chain too long to overlap.
[[gnu::noinline]] void add_products(const SpreadRows& a, const Pairs* b,
                                    const std::array<const std::uint32_t*, 4>& in,
                                    const std::array<std::uint32_t*, 4>& to) {
  constexpr std::size_t together = 4;
  std::array<Bits, Part::count> scales;
  std::array<Ints, Part::count> of_c;
#pragma GCC unroll 16
  for (std::size_t i = 0; i < Part::count; ++i) {
    const auto c = load_from<Bits>(Part(i).within(in));
    scales[i] = scale_for(a, b, Part(i), c);
    of_c[i] = __builtin_convertvector(std::bit_cast<Floats>(c) * std::bit_cast<Floats>(scales[i]), Ints);
  }
  std::array<Ints, Part::count> sums;
#pragma GCC unroll 1
  for (std::size_t first = 0; first < Part::count; first += together) {
    const Part part(first);
    std::array<Ints, together> own{of_c[first], of_c[first + 1], of_c[first + 2], of_c[first + 3]};
#pragma GCC unroll 16
    for (std::size_t k = 0; k < 16; ++k) {
      auto of_b = std::bit_cast<Floats>(repeated(&b[k / 2].values[k % 2][4 * part.parity]));
      keep_in_register(of_b);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < together; ++i) {
        const auto of_a = load_from<Floats>(&a.terms[k][part.lane + i * width]);
        own[i] += __builtin_convertvector(of_a * of_b * std::bit_cast<Floats>(scales[first + i]), Ints);
        keep_in_register(own[i]);
      }
    }
#pragma GCC unroll 4
    for (std::size_t i = 0; i < together; ++i) sums[first + i] = own[i];
  }
  const std::array out{to[0], to[1], to[2], to[3]};
  const auto put = [&](std::size_t i, Floats magnitudes, Ints signs) {
    const Bits unit = ((254U << 23) - scales[i]) | (std::bit_cast<Bits>(signs) & 1U << 31);
    store_at(Part(i).within(out), magnitudes * std::bit_cast<Floats>(unit));
  };
  Bits largest{};
#pragma GCC unroll 16
  for (std::size_t i = 0; i < Part::count; ++i) {
    largest = larger(largest, magnitude_of(sums[i]));
    put(i, cut_off(magnitude_of(sums[i])), sums[i]);
  }
  // The products come to less than 2^31 and the accumulator to less than 2^26, so a sum can just wrap.
  if (!any_reaches(largest, (1U << 31) - (1U << 26))) [[likely]]
    return;
  for (std::size_t i = 0; i < Part::count; ++i) {
    const Ints products = sums[i] - of_c[i];
    const Ints has_wrapped = ((sums[i] ^ products) & (sums[i] ^ of_c[i])) < 0;
    const Ints signs = sums[i] ^ has_wrapped;
    const auto whole = std::bit_cast<Bits>(signs < 0 ? -sums[i] : sums[i]);
    put(i, whole >> 31 != 0 ? 2 * cut_off(whole >> 1) : cut_off(whole), signs);
  }
}

}  // namespace

template <std::size_t Lanes>
bool add_usual_products(const SpreadRows& a, std::span<const Pairs> b, const Slot* in, const Slot* out,
                        Frame frame) {
  const std::size_t registers = b.size() / 2;
  if (in != nullptr && !is_moderate({in, registers}, frame)) return false;
  alignas(64) static constexpr std::array<std::uint32_t, warp_size> zeros{};
  for (std::size_t first = 0; first < registers; first += 4) {
    std::array<const std::uint32_t*, 4> from;
    std::array<std::uint32_t*, 4> to;
    for (std::size_t i = 0; i < 4; ++i) {
      from[i] = in != nullptr ? frame.in(in[first + i]) : zeros.data();
      to[i] = frame.out(out[first + i]);
    }
    add_products(a, &b[2 * first], from, to);
  }
  return true;
}

template bool add_usual_products<width>(const SpreadRows&, std::span<const Pairs>, const Slot*, const Slot*,
                                        Frame);

}  // namespace conformance::ptx
