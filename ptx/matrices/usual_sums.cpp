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
Bits sign_of(Ints numbers) { return std::bit_cast<Bits>(numbers) & 1U << 31; }

/// Toward zero. Without the first bit that is lost, the nearest float32 is the one below.
Floats cut_off(Bits magnitudes) {
  return __builtin_convertvector(std::bit_cast<Ints>(magnitudes & ~(magnitudes >> 24)), Floats);
}
Floats cut_off(Ints numbers) {
#ifdef __AVX512BW__
  return _mm512_maskz_cvt_roundepi32_ps(0xFFFF, std::bit_cast<__m512i>(numbers),
                                        _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
#else
  return std::bit_cast<Floats>(std::bit_cast<Bits>(cut_off(magnitude_of(numbers))) | sign_of(numbers));
#endif
}

/// The products come to less than 2^31 and the accumulator to less than 2^26, so a sum can just wrap.
constexpr std::uint32_t may_have_wrapped = (1U << 31) - (1U << 26);
[[gnu::always_inline]] inline Floats unwrapped(Ints sums, Ints of_c) {
  const Ints signs = sums ^ (((sums ^ (sums - of_c)) & (sums ^ of_c)) < 0);
  const auto whole = std::bit_cast<Bits>(signs < 0 ? -sums : sums);
  const Floats magnitudes = whole >> 31 != 0 ? 2 * cut_off(whole >> 1) : cut_off(whole);
  return std::bit_cast<Floats>(std::bit_cast<Bits>(magnitudes) | sign_of(signs));
}

/// A row's four lanes of the accumulator all need each of its four words of A.
template <class Vector>
[[gnu::always_inline]] inline std::array<Vector, 4> spread(Vector words) {
  const auto of_word = [&]<std::size_t Word, std::size_t... Lane>(std::index_sequence<Lane...>) {
    return __builtin_shufflevector(words, words, (Lane / 4 * 4 + Word)...);
  };
  return [&]<std::size_t... Word>(std::index_sequence<Word...>) {
    return std::array { of_word.template operator()<Word>(std::make_index_sequence<width>{})... };
  }(std::make_index_sequence<4>{});
}

/// Each 8 columns of the accumulator are in four registers: the even and odd ones of 8 rows, then of the
/// next 8. This is a vector of lanes in each register of a half of the rows.
struct Band {
  std::size_t lane;

  std::size_t register_of(std::size_t first_column, std::size_t parity) const {
    return first_column / 2 + lane / warp_size * 2 + parity;
  }
};

/// Of a vector of sums.
struct Start {
  /// The power of two that makes whole numbers of the bits that are kept.
  Bits scale;
  Ints accumulator;

  Ints whole(Floats values) const {
    return __builtin_convertvector(values * std::bit_cast<Floats>(scale), Ints);
  }
};

/// Returns whether its part of the accumulator is moderate.
bool find_starts(const RowTerms& a, std::span<const Pairs> b, Band band, const Slot* in, Frame frame,
                 Start* starts) {
  const std::array depths = spread(load_from<Bits>(&a.depths[band.lane]));
  Bits largest{};
  Bits smallest = ~Bits{};
  for (std::size_t first = 0; first < b.size(); first += 8) {
#pragma GCC unroll 2
    for (std::size_t parity = 0; parity < 2; ++parity) {
      const auto of_four = [&](std::size_t k) {
        return saturated_sum(depths[k], repeated(&b[first + k].depths[4 * parity]));
      };
      Bytes least = smaller(smaller(of_four(0), of_four(1)), smaller(of_four(2), of_four(3)));
      least = smaller(least, std::bit_cast<Bytes>(std::bit_cast<Bits>(least) >> 16));
      // This leaves only the lowest byte, since the others meet a zero.
      least = smaller(least, std::bit_cast<Bytes>(std::bit_cast<Bits>(least) >> 8));
      const Bits c =
          in != nullptr
              ? load_from<Bits>(frame.in(in[band.register_of(first, parity)]) + band.lane % warp_size)
              : Bits{};
      const Bits of_c = ((2 * 127U + kept_bits) << 23) - (c & 0x7F800000);
      Start& start = starts[first / 4 + parity];
      start.scale = smaller(smaller(std::bit_cast<Bits>(least) << 23, of_c), Bits{} + (253U << 23));
      start.accumulator = start.whole(std::bit_cast<Floats>(c));
      largest = larger(largest, c + c);
      smallest = smaller(smallest, c + c - 1);  // So a zero is not the smallest.
    }
  }
  return !any_reaches(largest, (128U + moderate_exponent) << 24) &&
         !any_reaches(~smallest, ~(((127U - moderate_exponent) << 24) - 2));
}

void add_products(const RowTerms& a, std::span<const Pairs> b, Band band, const Start* starts,
                  const Slot* out, Frame frame) {
  const auto of_a = [&](std::size_t half, std::size_t parity) {
    return spread(load_from<Floats>(&a.values[half][parity][band.lane]));
  };
  const std::array terms{of_a(0, 0), of_a(0, 1), of_a(1, 0), of_a(1, 1)};
  for (std::size_t first = 0; first < b.size(); first += 8) {
    const std::array own{starts[first / 4], starts[first / 4 + 1]};
    Ints even = own[0].accumulator;
    Ints odd = own[1].accumulator;
#pragma GCC unroll 16
    for (std::size_t k = 0; k < 16; ++k) {
      const auto term = [&](std::size_t parity) __attribute__((always_inline)) {
        const auto of_b = std::bit_cast<Floats>(repeated(&b[first + k / 2].values[k % 2][4 * parity]));
        return own[parity].whole(terms[k / 8 * 2 + k % 2][k / 2 % 4] * of_b);
      };
      even += term(0);
      odd += term(1);
      keep_in_register(even);
      keep_in_register(odd);
    }
    const auto put = [&](std::size_t parity, Floats units) {
      store_at(frame.out(out[band.register_of(first, parity)]) + band.lane % warp_size,
               units * std::bit_cast<Floats>((254U << 23) - own[parity].scale));
    };
    if (any_reaches(larger(magnitude_of(even), magnitude_of(odd)), may_have_wrapped)) [[unlikely]] {
      put(0, unwrapped(even, own[0].accumulator));
      put(1, unwrapped(odd, own[1].accumulator));
    } else {
      put(0, cut_off(even));
      put(1, cut_off(odd));
    }
  }
}

}  // namespace

template <std::size_t Lanes>
bool add_usual_products(const RowTerms& a, std::span<const Pairs> b, const Slot* in, const Slot* out,
                        Frame frame) {
  constexpr std::size_t bands = RowTerms::lanes / width;
  const std::size_t of_band = b.size() / 4;
  // All come first, since a result may take the place of any part of the accumulator.
  std::array<Start, bands * most_columns / 4> starts;
  for (std::size_t i = 0; i < bands; ++i) {
    if (!find_starts(a, b, {i * width}, in, frame, &starts[i * of_band])) return false;
  }
  for (std::size_t i = 0; i < bands; ++i) add_products(a, b, {i * width}, &starts[i * of_band], out, frame);
  return true;
}

template bool add_usual_products<width>(const RowTerms&, std::span<const Pairs>, const Slot*, const Slot*,
                                        Frame);

}  // namespace conformance::ptx
