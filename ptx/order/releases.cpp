#include "ptx/order/releases.hpp"

#include <algorithm>
#include <utility>

namespace conformance::ptx {
namespace {

std::uint64_t key_of(std::uint64_t block, unsigned warp) { return block * (Span::all_warps + 1) + warp; }

bool includes(const Span& whole, const Span& part) {
  return whole.before >= part.before && (part.lanes & ~whole.lanes) == 0 &&
         (!whole.has_only_reads || part.has_only_reads);
}

}  // namespace

Releases::Node Releases::add_fence(Node earlier, std::uint64_t block, std::span<const Span> spans,
                                   std::uint32_t time) {
  spans_.insert(spans_.end(), spans.begin(), spans.end());
  entries_.push_back({{earlier, 0}, time, static_cast<std::uint32_t>(spans_.size()), block});
  return static_cast<Node>(entries_.size() - 1);
}

Releases::Node Releases::join(Node first, Node second) {
  const std::array parents{std::min(first, second), std::max(first, second)};
  if (parents[0] == 0 || first == second || std::ranges::count(entries_[parents[1]].parents, parents[0]) > 0)
    return parents[1];
  // The lanes of a warp mostly ask for the same.
  constexpr std::size_t remembered = 4;
  for (std::size_t node = entries_.size() - 1; node > parents[1] && node + remembered >= entries_.size();
       --node) {
    if (entries_[node].parents == parents) return static_cast<Node>(node);
  }
  entries_.push_back({parents, entries_.back().time, entries_.back().spans_end, 0});
  return static_cast<Node>(entries_.size() - 1);
}

void Releases::clear() {
  entries_.resize(1);
  spans_.clear();
}

bool Releases::View::has(std::uint64_t block, Stamp access, bool is_read) const {
  const Span wanted{
      .before = access.time + 1, .lanes = 1U << access.thread % warp_size, .has_only_reads = is_read};
  const auto is_in = [&](unsigned warp) {
    const auto found = spans_.find(key_of(block, warp));
    return found != spans_.end() &&
           std::ranges::any_of(found->second, [&](const Span& span) { return includes(span, wanted); });
  };
  return is_in(Span::all_warps) || is_in(access.thread / warp_size);
}

bool Releases::View::covers(const Releases& releases, Node root, std::uint64_t block, Stamp access,
                            bool is_read) {
  const auto visit = [&](Node node) {
    if (node != 0 && seen_.insert(node).second) pending_.push(node);
  };
  if (std::exchange(root_, root) != root) visit(root);
  if (has(block, access, is_read)) return true;
  while (!pending_.empty() && releases.entries_[pending_.top()].time > access.time) {
    const Node node = pending_.top();
    pending_.pop();
    const Entry& entry = releases.entries_[node];
    std::ranges::for_each(entry.parents, visit);
    for (std::uint32_t i = releases.entries_[node - 1].spans_end; i < entry.spans_end; ++i) {
      const Span& span = releases.spans_[i];
      auto& known = spans_[key_of(entry.block, span.warp)];
      if (std::ranges::any_of(known, [&](const Span& own) { return includes(own, span); })) continue;
      known.erase(
          std::remove_if(known.begin(), known.end(), [&](const Span& own) { return includes(span, own); }),
          known.end());
      known.push_back(span);
    }
    if (entry.block == block && has(block, access, is_read)) return true;
  }
  return false;
}

}  // namespace conformance::ptx
