// Registering, describing and launching kernels.
#include "ptx/cudart/tasks.hpp"

namespace conformance::ptx {
namespace {

struct FatbinWrapper {
  int magic, version;
  const void* image;
};

struct Configuration {
  Dim3 grid, block;
  std::size_t shared_bytes;
  void* stream;
};
thread_local std::vector<Configuration> configurations;

struct LaunchAttribute {
  enum : int {
    cooperative = 2,
    cluster_dimension = 4,
    programmatic_serialization = 6,
    programmatic_event = 7,
    completion_event = 12
  };
  int id;
  alignas(8) std::array<std::uint32_t, 16> value;
};

struct ExtendedConfiguration {
  Configuration common;
  const LaunchAttribute* attributes;
  unsigned count;
};

/// The first fields of cudaFuncAttributes.
struct FunctionAttributes {
  std::size_t shared_bytes, constant_bytes, local_bytes;
  int most_threads, registers, ptx_version, binary_version, cache_mode, most_dynamic_shared,
      preferred_carveout;
  std::array<int, 23> rest;
};
static_assert(sizeof(FunctionAttributes) == 144);

Entry& entry_of(Device& device, const void* handle) {
  require(device.handles.contains(handle), Status::invalid_device_function);
  return *device.handles.at(handle);
}

const Kernel& kernel_of(const Entry& entry) { return entry.program->kernel(entry.symbol, Rounding::plain); }

Entry& add_entry(Device& device, Program* program, const char* symbol) {
  Entry& entry = device.entries.emplace_back(Entry{program, symbol});
  return *(device.handles[&entry] = &entry);
}

Status start(const void* handle, const LaunchRequest& request, void** arguments, void* stream) {
  return answer([&](Device& device) {
    device.streams.submit(stream_of(device, stream), launch_task(device, handle, request, arguments));
  });
}

}  // namespace

Task launch_task(Device& device, const void* handle, const LaunchRequest& request, void** arguments) {
  return launch_of(entry_of(device, handle), request, arguments);
}

CUDA_EXPORT Program* __cudaRegisterFatBinary(const FatbinWrapper* wrapper) {
  Device& device = Device::instance();
  const std::scoped_lock lock(device.mutex);
  return &device.programs.emplace_back(wrapper->image, device.heap);
}
CUDA_EXPORT void __cudaRegisterFatBinaryEnd(Program*) {}
CUDA_EXPORT void __cudaUnregisterFatBinary(Program*) {}

CUDA_EXPORT void __cudaRegisterFunction(Program* program, const void* host_function, char*,
                                        const char* symbol) {
  answer([&](Device& device) {
    device.handles[host_function] = &add_entry(device, program, symbol);
    HostStack::pass_over(symbol);
  });
}

CUDA_API(cudaLibraryLoadData)(Program** library, const void* image) {
  return answer([&](Device& device) { give(library, &device.programs.emplace_back(image, device.heap)); });
}
CUDA_API(cudaLibraryUnload)(Program*) { return Status::success; }
CUDA_API(cudaLibraryGetKernel)(Entry** kernel, Program* library, const char* symbol) {
  return answer([&](Device& device) {
    require(library->module().functions.contains(symbol), Status::symbol_not_found);
    give(kernel, &add_entry(device, library, symbol));
  });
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
  return start(handle, {grid, block, shared_bytes}, arguments, stream);
}
CUDA_STREAM_API(__cudaLaunchKernel)(const void* handle, Dim3 grid, Dim3 block, void** arguments,
                                    std::size_t shared_bytes, void* stream) {
  return start(handle, {grid, block, shared_bytes}, arguments, stream);
}
CUDA_STREAM_API(cudaLaunchCooperativeKernel)(const void* handle, Dim3 grid, Dim3 block, void** arguments,
                                             std::size_t shared_bytes, void* stream) {
  return start(handle, {grid, block, shared_bytes, true}, arguments, stream);
}
CUDA_STREAM_API(cudaLaunchKernelExC)(const ExtendedConfiguration* configuration, const void* handle,
                                     void** arguments) {
  LaunchRequest request{configuration->common.grid, configuration->common.block,
                        configuration->common.shared_bytes};
  for (const auto& [id, value] : std::span(configuration->attributes, configuration->count)) {
    if (id == LaunchAttribute::programmatic_event || id == LaunchAttribute::completion_event)
      return lacking("events that a launch records");
    request.is_cooperative |= id == LaunchAttribute::cooperative && value[0] != 0;
    request.starts_early |= id == LaunchAttribute::programmatic_serialization && value[0] != 0;
    request.has_cluster |= id == LaunchAttribute::cluster_dimension && value[0] * value[1] * value[2] > 1;
  }
  return start(handle, request, arguments, configuration->common.stream);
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
  constexpr int most_dynamic_shared_bytes = 8;
  return answer([&](Device& device) {
    Entry& entry = entry_of(device, handle);
    if (attribute != most_dynamic_shared_bytes) return;
    require(value >= 0 && kernel_of(entry).static_shared_bytes() + static_cast<std::uint64_t>(value) <=
                              device.architecture().most_shared_bytes,
            "a block cannot have so much shared memory on this architecture");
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

}  // namespace conformance::ptx
