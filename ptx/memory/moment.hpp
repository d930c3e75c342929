// When a launch or a copy happens, as far as CUDA promises anything.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace conformance::ptx {

/// A track is a sequence of work, each piece after the last: a stream, or one branch of a graph.
struct Position {
  std::uint32_t track = 0;
  /// From 1.
  std::uint32_t number = 0;
  bool operator==(const Position&) const = default;
};

/// How far each track is known to have got.
class VectorClock {
 public:
  bool has(Position position) const {
    return position.number <= (position.track < numbers_.size() ? numbers_[position.track] : 0);
  }
  bool has(const VectorClock& other) const {
    for (std::uint32_t track = 0; track < other.numbers_.size(); ++track) {
      if (!has(Position{track, other.numbers_[track]})) return false;
    }
    return true;
  }
  void add(Position position) {
    if (position.track >= numbers_.size()) numbers_.resize(position.track + 1);
    numbers_[position.track] = std::max(numbers_[position.track], position.number);
  }
  void join(const VectorClock& other) {
    for (std::uint32_t track = 0; track < other.numbers_.size(); ++track) add({track, other.numbers_[track]});
  }

 private:
  std::vector<std::uint32_t> numbers_;
};

struct Moment {
  Position position{};
  /// With its own position.
  VectorClock after{};
  /// For a kernel that starts early: what it follows only once it has waited.
  Position overlapped{};
};

}  // namespace conformance::ptx
