// Graphs that are built node by node, and the launches of all graphs.
#include <algorithm>

#include "ptx/cudart/tasks.hpp"

namespace conformance::ptx {
namespace {

using Node = TaskGraph::Node;

struct Executable {
  TaskGraph graph;
  /// The nodes that its own were copied from.
  std::vector<const Node*> models;
};

struct KernelParameters {
  const void* function;
  Dim3 grid, block;
  unsigned shared_bytes;
  void** arguments;
  void** extra;
};

struct HostParameters {
  void (*function)(void*);
  void* data;
};

struct AllocationParameters {
  std::array<std::byte, 104> pool_and_access;
  std::size_t bytes;
  void* address;
};

/// cudaMemcpy3DParms.
struct CopyParameters {
  struct Side {
    void* array;
    std::size_t x, y, z;
    std::byte* start;
    std::size_t pitch, width, height;

    std::byte* plane(std::size_t number) const { return start + ((z + number) * height + y) * pitch + x; }
  } from, to;
  std::size_t width, height, depth;
  CopyKind kind;
};

Handles<Executable>& executables() {
  static auto* const all = new Handles<Executable>("the graph was never instantiated, or has been destroyed",
                                                   Status::invalid_value);
  return *all;
}

std::size_t place_of(const TaskGraph& graph, const Node* node) {
  // Most nodes follow the ones just before them.
  const auto found =
      std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& own) { return &own == node; });
  require(found != graph.nodes.rend(), "the node is not in that graph");
  return static_cast<std::size_t>(graph.nodes.rend() - found) - 1;
}

template <class Make>
Status add_node(Node** node, const void* graph, Node* const* after, std::size_t count, const Make& make) {
  return answer([&](Device& device) {
    TaskGraph& own = graphs().at(graph);
    std::vector<std::size_t> places;
    for (const Node* const earlier : std::span(after, count)) places.push_back(place_of(own, earlier));
    give(node, &own.nodes.emplace_back(Node{make(device), places}));
  });
}

Task task_of(Device& device, const KernelParameters& launch) {
  if (launch.extra != nullptr)
    throw ReadError("the stand-in for CUDA lacks a kernel's arguments in one buffer");
  return launch_task(device, launch.function, {launch.grid, launch.block, launch.shared_bytes},
                     launch.arguments);
}

Task task_of(Device& device, const CopyParameters& copy) {
  if (copy.from.array != nullptr || copy.to.array != nullptr)
    throw ReadError("the stand-in for CUDA lacks arrays");
  std::vector<Task> planes;
  planes.reserve(copy.depth);
  for (std::size_t z = 0; z < copy.depth; ++z)
    planes.push_back(copy_task(device, {copy.to.plane(z), copy.to.pitch, copy.from.plane(z), copy.from.pitch,
                                        copy.width, copy.height, copy.kind}));
  const auto work = [planes](const Stream& stream) {
    for (const Task& plane : planes) plane.work(stream);
  };
  return {Task::Kind::copy, work, device.caller()};
}

Executable executable_of(const TaskGraph& graph) {
  Executable made{graph, {}};
  static_cast<void>(graph.in_order());
  for (const Node& node : graph.nodes) made.models.push_back(&node);
  return made;
}

}  // namespace

Handles<TaskGraph>& graphs() {
  static auto* const all =
      new Handles<TaskGraph>("the graph was never made, or has been destroyed", Status::invalid_value);
  return *all;
}

CUDA_API(cudaGraphCreate)(void** graph) {
  return answer([&](Device&) { give(graph, graphs().add({})); });
}
CUDA_API(cudaGraphClone)(void** copy, const void* graph) {
  return answer([&](Device&) { give(copy, graphs().add(graphs().at(graph))); });
}
CUDA_API(cudaGraphDestroy)(const void* graph) {
  return answer([&](Device&) { graphs().remove(graph); });
}

CUDA_API(cudaGraphAddEmptyNode)(Node** node, const void* graph, Node* const* after, std::size_t count) {
  return add_node(node, graph, after, count, [](Device&) { return Task{}; });
}
CUDA_API(cudaGraphAddKernelNode)(Node** node, const void* graph, Node* const* after, std::size_t count,
                                 const KernelParameters* launch) {
  return add_node(node, graph, after, count, [&](Device& device) { return task_of(device, *launch); });
}
CUDA_API(cudaGraphAddMemcpyNode)(Node** node, const void* graph, Node* const* after, std::size_t count,
                                 const CopyParameters* copy) {
  return add_node(node, graph, after, count, [&](Device& device) { return task_of(device, *copy); });
}
CUDA_API(cudaGraphAddMemcpyNode1D)(Node** node, const void* graph, Node* const* after, std::size_t count,
                                   void* to, const void* from, std::size_t bytes, CopyKind kind) {
  return add_node(node, graph, after, count, [&](Device& device) {
    return copy_task(device, {to, bytes, from, bytes, bytes, 1, kind});
  });
}
CUDA_API(cudaGraphAddMemsetNode)(Node** node, const void* graph, Node* const* after, std::size_t count,
                                 const Fill* fill) {
  return add_node(node, graph, after, count, [&](Device& device) { return fill_task(device, *fill); });
}
CUDA_API(cudaGraphAddHostNode)(Node** node, const void* graph, Node* const* after, std::size_t count,
                               const HostParameters* call) {
  return add_node(node, graph, after, count, [&](Device& device) {
    return callback_task(device, [own = *call] { own.function(own.data); });
  });
}
CUDA_API(cudaGraphAddChildGraphNode)(Node** node, const void* graph, Node* const* after, std::size_t count,
                                     const void* child) {
  return add_node(node, graph, after, count, [&](Device&) {
    return Task{.kind = Task::Kind::graph, .child = std::make_shared<TaskGraph>(graphs().at(child))};
  });
}
CUDA_API(cudaGraphAddMemAllocNode)(Node** node, const void* graph, Node* const* after, std::size_t count,
                                   AllocationParameters* request) {
  return add_node(node, graph, after, count,
                  [&](Device& device) { return allocation_task(device, &request->address, request->bytes); });
}
CUDA_API(cudaGraphAddMemFreeNode)(Node** node, const void* graph, Node* const* after, std::size_t count,
                                  void* address) {
  return add_node(node, graph, after, count, [&](Device& device) { return free_task(device, address); });
}

/// CUDA 12 has the count where CUDA 13 has a pointer to the edges' data, and no pointer is so low.
CUDA_API(cudaGraphAddDependencies)(const void* graph, Node* const* from, Node* const* to,
                                   std::size_t count_or_data, std::size_t count) {
  constexpr std::size_t lowest_pointer = 1 << 16;
  if (count_or_data >= lowest_pointer) return lacking("data on the edges of a graph");
  return answer([&](Device&) {
    TaskGraph& own = graphs().at(graph);
    for (std::size_t i = 0; from != nullptr && i < (count_or_data != 0 ? count_or_data : count); ++i)
      own.nodes[place_of(own, to[i])].after.push_back(place_of(own, from[i]));
  });
}

CUDA_API(cudaGraphGetNodes)(const void* graph, Node** nodes, std::size_t* count) {
  return answer([&](Device&) {
    std::deque<Node>& own = graphs().at(graph).nodes;
    give(count, nodes == nullptr ? own.size() : std::min(*count, own.size()));
    for (std::size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = &own[i];
  });
}
CUDA_API(cudaGraphNodeGetType)(const Node* node, int* type) {
  return answer([&](Device&) { give(type, static_cast<int>(node->task.kind)); });
}
CUDA_API(cudaGraphKernelNodeSetParams)(Node* node, const KernelParameters* launch) {
  return answer([&](Device& device) { node->task = task_of(device, *launch); });
}

CUDA_API(cudaGraphInstantiateWithFlags)(void** executable, const void* graph, std::uint64_t flags) {
  constexpr std::uint64_t frees_on_launch = 1, launches_from_kernels = 4;
  return answer([&](Device&) {
    const auto allocates = [](const Node& node) { return node.task.kind == Task::Kind::allocation; };
    const bool has_to_free =
        (flags & frees_on_launch) != 0 && std::ranges::any_of(graphs().at(graph).nodes, allocates);
    if (has_to_free || (flags & launches_from_kernels) != 0)
      throw ReadError("the stand-in for CUDA lacks those flags of cudaGraphInstantiate");
    give(executable, executables().add(executable_of(graphs().at(graph))));
  });
}
CUDA_API(cudaGraphInstantiate)(void** executable, const void* graph, std::uint64_t flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}
CUDA_API(cudaGraphExecKernelNodeSetParams)(const void* executable, const Node* node,
                                           const KernelParameters* launch) {
  return answer([&](Device& device) {
    Executable& own = executables().at(executable);
    const auto found = std::ranges::find(own.models, node);
    require(found != own.models.end(), "the node is not in that graph");
    own.graph.nodes[static_cast<std::size_t>(found - own.models.begin())].task = task_of(device, *launch);
  });
}
/// Programs try it, and instantiate the graph again if it fails. So its failure is no finding.
CUDA_API(cudaGraphExecUpdate)(const void* executable, const void* graph, int* result) {
  constexpr int other_topology = 2;
  const Status status = answer([&](Device&) {
    std::deque<Node>& nodes = executables().at(executable).graph.nodes;
    const auto is_alike = [](const Node& a, const Node& b) {
      return a.task.kind == b.task.kind && a.after == b.after;
    };
    give(result, std::ranges::equal(nodes, graphs().at(graph).nodes, is_alike) ? 0 : other_topology);
    if (*result == 0) nodes = graphs().at(graph).nodes;
  });
  return status == Status::success && *result != 0 ? Status::graph_update_failure : status;
}
CUDA_STREAM_API(cudaGraphUpload)() { return Status::success; }
CUDA_STREAM_API(cudaGraphLaunch)(const void* executable, void* stream) {
  return answer([&](Device& device) {
    device.streams.launch(executables().at(executable).graph, stream_of(device, stream));
  });
}
CUDA_API(cudaGraphExecDestroy)(const void* executable) {
  return answer([&](Device&) { executables().remove(executable); });
}

}  // namespace conformance::ptx
