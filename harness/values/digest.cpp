#include "harness/values/digest.hpp"

#include "reference/numbers/number_format.hpp"
#include "reference/numbers/vectorised.hpp"

namespace conformance {
namespace {

// Each step is one to one, so a change in a single element always shows.
template <class Word>
CONFORMANCE_VECTORISED std::uint64_t sum_of_hashes(const std::byte* data, std::size_t count,
                                                   std::uint64_t first, Word infinity) {
  constexpr Word magnitude = static_cast<Word>(~Word{0}) >> 1;
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < count; ++i) {
    Word word;
    std::memcpy(&word, data + i * sizeof(Word), sizeof(Word));
    std::uint64_t x =
        (first + i + 1) * 0x9E3779B97F4A7C15 + ((word & magnitude) > infinity ? magnitude : word);
    x = (x ^ x >> 32) * 0xBF58476D1CE4E5B9;
    sum += x ^ x >> 29;
  }
  return sum;
}

}  // namespace

Digest digest_of(DType dtype, std::span<const std::byte> elements, std::int64_t first) {
  return with_word_of(dtype, [&](auto infinity) {
    return Digest{sum_of_hashes(elements.data(), elements.size() / sizeof(infinity),
                                static_cast<std::uint64_t>(first), infinity)};
  });
}

}  // namespace conformance
