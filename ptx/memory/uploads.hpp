// What the host has copied to the device. The judge looks for a solution's result in it.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace conformance::ptx {

class Uploads {
 public:
  /// A copy that goes on where the last has ended is a part of that one.
  void add(const std::byte* target, std::span<const std::byte> contents) {
    if (bytes_ + contents.size() > most_bytes) return;
    bytes_ += contents.size();
    if (target != end_) copies_.emplace_back();
    copies_.back().insert(copies_.back().end(), contents.begin(), contents.end());
    end_ = target + contents.size();
  }

  const std::vector<std::vector<std::byte>>& copies() const { return copies_; }

 private:
  static constexpr std::size_t most_bytes = std::size_t{1} << 26;
  std::vector<std::vector<std::byte>> copies_;
  const std::byte* end_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace conformance::ptx
