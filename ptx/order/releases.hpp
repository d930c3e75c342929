// What fences have made visible, as a graph. A flag hands on one node of it, and with that all its ancestors.
#pragma once

#include <array>
#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <queue>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ptx/machine/instruction.hpp"

namespace conformance::ptx {

/// The accesses of some threads of a block before some time.
struct Span {
  static constexpr std::uint8_t all_warps = 32;

  std::uint32_t before;
  std::uint8_t warp = all_warps;
  Mask lanes = all_lanes;
  bool has_only_reads = false;
};

class Releases {
 public:
  /// Zero stands for nothing. A later one has a higher number.
  using Node = std::uint32_t;

  Node add_fence(Node earlier, std::uint64_t block, std::span<const Span> spans, std::uint32_t time);
  Node join(Node first, Node second);
  void clear();

  /// What one warp has acquired. It walks the graph only as far back as the accesses that it is asked about.
  class View {
   public:
    /// `root` has every earlier root among its ancestors.
    bool covers(const Releases& releases, Node root, std::uint64_t block, Stamp access, bool is_read);

   private:
    bool has(std::uint64_t block, Stamp access, bool is_read) const;

    Node root_ = 0;
    std::priority_queue<Node> pending_;
    std::unordered_set<Node> seen_;
    /// By block and warp.
    std::unordered_map<std::uint64_t, boost::container::small_vector<Span, 1>> spans_;
  };

 private:
  struct Entry {
    std::array<Node, 2> parents;
    /// No access that it covers is as late.
    std::uint32_t time;
    /// Its own spans reach from the end of the entry before it to here.
    std::uint32_t spans_end;
    std::uint64_t block;
  };

  std::vector<Entry> entries_{Entry{}};
  std::vector<Span> spans_;
};

}  // namespace conformance::ptx
