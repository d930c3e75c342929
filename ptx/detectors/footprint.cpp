#include "ptx/detectors/footprint.hpp"

#include <algorithm>

namespace conformance::ptx {

Footprint::Footprint(const Area& area, unsigned bytes)
    : skew_(area.address % bytes),
      shift_(static_cast<unsigned>(std::countr_zero(bytes))),
      chunks_(((area.bytes + skew_) >> shift_) / 64 / words_of_chunk + 1) {}

void Footprint::take(Footprint& other) {
  for (std::size_t i = 0; i < chunks_.size(); ++i) {
    std::unique_ptr<Chunk> theirs = std::move(other.chunks_[i]);
    if (!chunks_[i]) {
      chunks_[i] = std::move(theirs);
    } else if (theirs) {
      std::ranges::transform(*chunks_[i], *theirs, chunks_[i]->begin(), std::bit_or{});
    }
  }
}

std::vector<std::pair<std::uint64_t, std::uint64_t>> Footprint::stretches() const {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> all;
  for (std::size_t number = 0; number < chunks_.size(); ++number) {
    for (std::size_t i = 0; chunks_[number] && i < words_of_chunk; ++i) {
      // Adding its lowest bit carries through the lowest run.
      for (std::uint64_t word = (*chunks_[number])[i]; word != 0; word &= word + (word & -word)) {
        const auto first = static_cast<unsigned>(std::countr_zero(word));
        const std::uint64_t offset = (((number * words_of_chunk + i) * 64 + first) << shift_) - skew_;
        if (all.empty() || all.back().first + all.back().second != offset) all.emplace_back(offset, 0);
        all.back().second += static_cast<std::uint64_t>(std::countr_one(word >> first)) << shift_;
      }
    }
  }
  return all;
}

}  // namespace conformance::ptx
