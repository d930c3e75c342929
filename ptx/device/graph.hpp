// Work, and graphs of it, before it is put on a stream.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "ptx/host/host_stack.hpp"
#include "ptx/memory/moment.hpp"

namespace conformance::ptx {

struct Stream;
struct TaskGraph;

struct Task {
  /// The values of cudaGraphNodeType.
  enum class Kind : std::uint8_t { kernel, copy, fill, callback, graph, empty, allocation = 10, free };

  Kind kind = Kind::empty;
  std::function<void(const Stream&)> work = [](const Stream&) {};
  /// Where the program asked for it. Null unless it runs under conformance-emulate.
  const HostStack* origin = nullptr;
  bool starts_early = false;
  std::shared_ptr<const TaskGraph> child{};
  /// Where its kind says too little.
  const char* name = nullptr;

  /// Such as "a copy".
  const char* what() const;
};

struct TaskGraph {
  struct Node {
    Task task;
    /// By their places.
    std::vector<std::size_t> after;
  };

  /// The places of the nodes, each after all that it follows. Throws ApiError if there is a cycle.
  std::vector<std::size_t> in_order() const;
  /// Whether every node comes before one of these, or is one.
  bool ends_in(const std::vector<std::size_t>& last) const;

  std::deque<Node> nodes;
  /// Of one that can be launched: its last launch, which the next one follows.
  VectorClock last_launch{};
};

}  // namespace conformance::ptx
