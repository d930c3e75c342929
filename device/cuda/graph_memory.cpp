#include "device/cuda/graph_memory.hpp"

#include <cuda.h>

#include <cstring>
#include <vector>

#include "device/cuda/driver.hpp"
#include "device/cuda/errors.hpp"

namespace conformance::cuda {
namespace {

using Words = std::vector<std::uint64_t>;

/// Through the driver, since the kernel belongs to another copy of the runtime.
void add_arguments(cudaGraphNode_t node, Words& words) {
  static const auto get_launch =
      driver_function<CUgraphNode, CUDA_KERNEL_NODE_PARAMS_v2*>("cuGraphKernelNodeGetParams_v2");
  static const auto get_parameter =
      driver_function<CUfunction, std::size_t, std::size_t*, std::size_t*>("cuFuncGetParamInfo");
  CUDA_KERNEL_NODE_PARAMS_v2 launch{};
  if (get_launch == nullptr || get_parameter == nullptr || get_launch(node, &launch) != 0 ||
      launch.func == nullptr || launch.kernelParams == nullptr)
    return;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  for (std::size_t i = 0; get_parameter(launch.func, i, &offset, &bytes) == 0; ++i) {
    // A structure may hold pointers anywhere that they are aligned.
    for (std::size_t at = 0; at + sizeof(std::uint64_t) <= bytes; at += sizeof(std::uint64_t))
      std::memcpy(&words.emplace_back(), static_cast<const std::byte*>(launch.kernelParams[i]) + at,
                  sizeof(std::uint64_t));
  }
}

void add_possible_addresses(cudaGraphNode_t node, Words& words) {
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type));
  if (type == cudaGraphNodeTypeKernel) add_arguments(node, words);
  if (type == cudaGraphNodeTypeMemset) {
    cudaMemsetParams fill{};
    check(cudaGraphMemsetNodeGetParams(node, &fill));
    words.push_back(reinterpret_cast<std::uintptr_t>(fill.dst));
  }
  if (type == cudaGraphNodeTypeMemcpy) {
    cudaMemcpy3DParms copy{};
    check(cudaGraphMemcpyNodeGetParams(node, &copy));
    for (const void* end : {copy.srcPtr.ptr, copy.dstPtr.ptr})
      words.push_back(reinterpret_cast<std::uintptr_t>(end));
  }
}

}  // namespace

std::set<std::uint64_t> allocations_of(cudaGraph_t graph) {
  static const auto get_attribute =
      driver_function<void*, CUpointer_attribute, CUdeviceptr>("cuPointerGetAttribute");
  std::size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) check(cudaGraphGetNodes(graph, nodes.data(), &count));
  Words words;
  for (cudaGraphNode_t node : nodes) add_possible_addresses(node, words);
  std::set<std::uint64_t> allocations;
  for (const std::uint64_t word : words) {
    unsigned long long number = 0;
    if (word >> 32 != 0 && get_attribute(&number, CU_POINTER_ATTRIBUTE_BUFFER_ID, word) == 0)
      allocations.insert(number);
  }
  return allocations;
}

}  // namespace conformance::cuda
