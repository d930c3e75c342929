#include "ptx/device/graph.hpp"

#include <algorithm>
#include <queue>

#include "ptx/device/status.hpp"

namespace conformance::ptx {

const char* Task::what() const {
  if (name != nullptr) return name;
  switch (kind) {
    case Kind::copy:
      return "a copy";
    case Kind::fill:
      return "a fill";
    case Kind::allocation:
      return "its allocation";
    case Kind::free:
      return "its free";
    default:
      return "a launch";
  }
}

std::vector<std::size_t> TaskGraph::in_order() const {
  std::vector<std::vector<std::size_t>> followers(nodes.size());
  std::vector<std::size_t> awaited(nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t place = 0; place < nodes.size(); ++place) {
    for (const std::size_t earlier : nodes[place].after) followers[earlier].push_back(place);
    awaited[place] = nodes[place].after.size();
    if (awaited[place] == 0) ready.push(place);
  }
  std::vector<std::size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const std::size_t follower : followers[order.back()]) {
      if (--awaited[follower] == 0) ready.push(follower);
    }
  }
  require(order.size() == nodes.size(), "the graph has a cycle");
  return order;
}

bool TaskGraph::ends_in(const std::vector<std::size_t>& last) const {
  std::vector<bool> is_followed(nodes.size());
  for (const std::size_t place : last) is_followed[place] = true;
  for (const Node& node : nodes) {
    for (const std::size_t place : node.after) is_followed[place] = true;
  }
  return std::ranges::count(is_followed, false) == 0;
}

}  // namespace conformance::ptx
