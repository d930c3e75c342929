// A huge case may repeat a few rows over and over. Where a slab has, byte for byte, the inputs and results of
// one that passed, the reference would only say the same again.
#pragma once

#include <algorithm>
#include <cstring>
#include <mutex>
#include <shared_mutex>

#include "harness/values/tally.hpp"

namespace conformance {

class JudgedSlabs {
 public:
  /// A slab's own inputs and its results, in host memory and always in the same order.
  using Contents = std::vector<Tensor>;

  std::optional<Tallies> find(const Contents& contents) const {
    const std::shared_lock lock(mutex_);
    for (const auto& [known, tallies] : slabs_) {
      if (std::ranges::equal(known, contents, are_equal)) return tallies;
    }
    return std::nullopt;
  }

  void add(Contents contents, const Tallies& tallies) {
    const std::scoped_lock lock(mutex_);
    if (slabs_.size() < most) slabs_.emplace_back(std::move(contents), tallies);
  }

 private:
  static constexpr std::size_t most = 48;

  static bool are_equal(const Tensor& a, const Tensor& b) {
    return a.spec() == b.spec() &&
           (a.bytes() == 0 || std::memcmp(a.host_bytes().data(), b.host_bytes().data(), a.bytes()) == 0);
  }

  mutable std::shared_mutex mutex_;
  std::vector<std::pair<Contents, Tallies>> slabs_;
};

}  // namespace conformance
