// Registering, describing and launching kernels.
#include <fmt/core.h>

#include <cstring>

#include "ptx/cudart/tasks.hpp"
#include "ptx/host/loaded_objects.hpp"
#include "ptx/syntax/fatbin.hpp"

namespace conformance::ptx {
namespace {

thread_local std::vector<Configuration> configurations;

Entry& add_entry(Device& device, Program* program, const char* symbol) {
  Entry& entry = device.entries.emplace_back(Entry{program, symbol});
  return *(device.handles[&entry] = &entry);
}

/// A copy, since the program may free what it has loaded. What nvcc has embedded and wrapped stays.
const void* lasting(const void* image) {
  require(image != nullptr, "the code is null");
  const std::size_t bytes = fatbin_bytes(image);
  return bytes == 0 ? image : std::memcpy(new std::byte[bytes], image, bytes);
}

LaunchRequest request_of(const ExtendedConfiguration& configuration) {
  LaunchRequest request{configuration.common.grid, configuration.common.block,
                        configuration.common.shared_bytes};
  for (const auto& [id, value] : std::span(configuration.attributes, configuration.count)) {
    request.is_cooperative |= id == LaunchAttribute::cooperative && value[0] != 0;
    request.starts_early |= id == LaunchAttribute::programmatic_serialization && value[0] != 0;
    if (id == LaunchAttribute::cluster_dimension && (value[0] | value[1] | value[2]) != 0)
      request.cluster = Dim3{value[0], value[1], value[2]};
  }
  return request;
}

}  // namespace

Entry& entry_of(Device& device, const void* handle) {
  if (const auto found = device.handles.find(handle); found != device.handles.end()) return *found->second;
  if (const std::string_view file = object_at(handle).name(); is_of_pytorch(file) || is_of_nvidia(file))
    throw ReadError("a kernel of " + std::string(file) + " did not run, since that holds only machine code");
  // Its results would be blamed on the kernel, if its wrapper does not look at errors.
  if (device.serves_python)
    throw ReadError("a kernel that was never registered with the interpreter did not run");
  throw ApiError(Status::invalid_device_function);
}

const Kernel& kernel_of(const Entry& entry) { return entry.program->kernel(entry.symbol, Rounding::plain); }

Status start_launch(const void* handle, const LaunchRequest& request, void** arguments, void* stream) {
  const ScriptPlace place;
  return answer([&](Device& device) {
    device.streams.submit(stream_of(device, stream), launch_task(device, handle, request, arguments));
  });
}

Task launch_task(Device& device, const void* handle, const LaunchRequest& request, void** arguments) {
  return launch_of(entry_of(device, handle), request, arguments);
}

CUDA_EXPORT Program* __cudaRegisterFatBinary(const void* wrapper) {
  // They have tens of thousands of kernels, with PTX only for GPUs yet to come.
  if (const std::string_view file = object_at(wrapper).name(); is_of_pytorch(file) || is_of_nvidia(file))
    return nullptr;
  Device& device = Device::instance();
  const std::scoped_lock lock(device.mutex);
  return &device.programs.emplace_back(wrapper, device.heap);
}
CUDA_EXPORT void __cudaRegisterFatBinaryEnd(Program*) {}
CUDA_EXPORT void __cudaUnregisterFatBinary(Program*) {}

CUDA_EXPORT void __cudaRegisterFunction(Program* program, const void* host_function, char*,
                                        const char* symbol) {
  if (program == nullptr) return;
  answer([&](Device& device) {
    device.handles[host_function] = &add_entry(device, program, symbol);
    HostStack::pass_over(symbol);
  });
}

CUDA_API(cudaLibraryLoadData)(Program** library, const void* image) {
  return answer(
      [&](Device& device) { give(library, &device.programs.emplace_back(lasting(image), device.heap)); });
}
CUDA_API(cudaLibraryUnload)(Program*) { return Status::success; }
CUDA_API(cudaLibraryGetKernel)(Entry** kernel, Program* library, const char* symbol) {
  bool is_there = false;
  const Status status = answer([&](Device& device) {
    is_there = library->module().functions.contains(symbol);
    if (is_there) give(kernel, &add_entry(device, library, symbol));
  });
  // Programs look for a kernel in each of their modules, so this is no finding.
  return status == Status::success && !is_there ? Status::symbol_not_found : status;
}

CUDA_API(cudaGetKernel)(Entry** kernel, const void* handle) {
  return answer([&](Device& device) { give(kernel, &entry_of(device, handle)); });
}
CUDA_API(__cudaGetKernel)(Entry** kernel, const void* handle) { return cudaGetKernel(kernel, handle); }

CUDA_EXPORT unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, std::size_t shared_bytes,
                                                 void* stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}
CUDA_API(__cudaPopCallConfiguration)(Dim3* grid, Dim3* block, std::size_t* shared_bytes, void** stream) {
  if (configurations.empty()) return Status::invalid_configuration;
  const Configuration& last = configurations.back();
  std::tie(*grid, *block, *shared_bytes, *stream) =
      std::tie(last.grid, last.block, last.shared_bytes, last.stream);
  configurations.pop_back();
  return Status::success;
}

CUDA_STREAM_API(cudaLaunchKernel)(const void* handle, Dim3 grid, Dim3 block, void** arguments,
                                  std::size_t shared_bytes, void* stream) {
  return start_launch(handle, {grid, block, shared_bytes}, arguments, stream);
}
CUDA_STREAM_API(__cudaLaunchKernel)(const void* handle, Dim3 grid, Dim3 block, void** arguments,
                                    std::size_t shared_bytes, void* stream) {
  return start_launch(handle, {grid, block, shared_bytes}, arguments, stream);
}
CUDA_STREAM_API(cudaLaunchCooperativeKernel)(const void* handle, Dim3 grid, Dim3 block, void** arguments,
                                             std::size_t shared_bytes, void* stream) {
  return start_launch(handle, {grid, block, shared_bytes, true}, arguments, stream);
}
CUDA_STREAM_API(cudaLaunchKernelExC)(const ExtendedConfiguration* configuration, const void* handle,
                                     void** arguments) {
  for (const LaunchAttribute& own : std::span(configuration->attributes, configuration->count)) {
    if (own.id == LaunchAttribute::programmatic_event || own.id == LaunchAttribute::completion_event)
      return lacking("events that a launch records");
  }
  return start_launch(handle, request_of(*configuration), arguments, configuration->common.stream);
}

CUDA_API(cudaFuncGetAttributes)(FunctionAttributes* attributes, const void* handle) {
  return answer([&](Device& device) {
    const Entry& entry = entry_of(device, handle);
    const Kernel& kernel = kernel_of(entry);
    give(attributes, {kernel.static_shared_bytes(),
                      0,
                      kernel.stack_bytes,
                      static_cast<int>(most_threads(kernel)),
                      32,
                      entry.program->architecture(),
                      device.architecture().number,
                      0,
                      static_cast<int>(most_dynamic_shared(entry, kernel)),
                      -1,
                      {}});
  });
}
CUDA_API(cudaFuncSetAttribute)(const void* handle, int attribute, int value) {
  constexpr int most_dynamic_shared_bytes = 8, allows_large_clusters = 14;
  return answer([&](Device& device) {
    Entry& entry = entry_of(device, handle);
    if (attribute == allows_large_clusters) entry.allows_large_clusters = value != 0;
    if (attribute != most_dynamic_shared_bytes) return;
    const Kernel& kernel = kernel_of(entry);
    // Python may have been told of a later GPU than that which this code was then built for.
    const Architecture gpu = device.serves_python && chosen_architecture() == nullptr
                                 ? architecture_for(kernel.module->architecture)
                                 : device.architecture();
    const std::uint64_t bytes = kernel.static_shared_bytes() + static_cast<std::uint64_t>(value);
    require(value >= 0 && bytes <= gpu.most_shared_bytes,
            fmt::format(
                "a block cannot have so much shared memory on sm_{}: it asks for {} bytes, and may have {}",
                gpu.number, bytes, gpu.most_shared_bytes)
                .c_str());
    entry.most_dynamic_shared = value;
  });
}
CUDA_API(cudaFuncSetSharedMemConfig)() { return Status::success; }
CUDA_API(cudaFuncSetCacheConfig)() { return Status::success; }

CUDA_API(cudaOccupancyMaxActiveBlocksPerMultiprocessor)(int* blocks, const void* handle, int threads,
                                                        std::size_t shared_bytes) {
  return answer([&](Device& device) {
    give(blocks,
         static_cast<int>(blocks_per_multiprocessor(kernel_of(entry_of(device, handle)),
                                                    static_cast<std::uint64_t>(threads), shared_bytes)));
  });
}
CUDA_API(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)(int* blocks, const void* handle, int threads,
                                                                 std::size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, handle, threads, shared_bytes);
}
CUDA_API(cudaOccupancyMaxPotentialClusterSize)(int* blocks, const void* handle) {
  return answer([&](Device& device) {
    const Entry& entry = entry_of(device, handle);
    give(blocks, static_cast<int>(most_cluster_blocks(entry, kernel_of(entry))));
  });
}
/// A cluster always fits, though it may have more blocks than the device has multiprocessors.
CUDA_API(cudaOccupancyMaxActiveClusters)(int* clusters, const void* handle,
                                         const ExtendedConfiguration* configuration) {
  return answer([&](Device& device) {
    const Kernel& kernel = kernel_of(entry_of(device, handle));
    const LaunchRequest request = request_of(*configuration);
    const Dim3 cluster = kernel.function->cluster ? std::bit_cast<Dim3>(*kernel.function->cluster)
                                                  : request.cluster.value_or(Dim3{});
    // The driver's configuration has padding above the size.
    const std::uint64_t blocks =
        resident_blocks(kernel, request.block.count(), request.shared_bytes & 0xFFFFFFFF);
    give(clusters,
         blocks == 0 ? 0 : static_cast<int>(blocks / std::clamp<std::uint64_t>(cluster.count(), 1, blocks)));
  });
}

}  // namespace conformance::ptx
