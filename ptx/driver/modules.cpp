// Loading code, and launching its kernels.
#include <fstream>
#include <sstream>

#include "ptx/driver/api.hpp"

namespace conformance::ptx {
namespace {

/// What cuLinkComplete gives is the one input itself.
struct Link {
  std::vector<std::string> inputs;
};

Handles<Link>& links() {
  static auto* const all =
      new Handles<Link>("the link was never begun, or has ended", Status::invalid_handle);
  return *all;
}

std::string contents_of(const char* path) {
  const std::ifstream file(path, std::ios::binary);
  require(file.good(), "the file cannot be read", Status::file_not_found);
  return (std::ostringstream() << file.rdbuf()).str();
}

/// `extra` may hold all the arguments in one buffer.
Status launch(const void* kernel, const LaunchRequest& request, void* stream, void** arguments,
              void** extra) {
  std::vector<void*> unpacked;
  if (arguments == nullptr && extra != nullptr) {
    for (; *extra != nullptr; extra += 2) {
      if (*extra != reinterpret_cast<void*>(1)) continue;
      answer([&](Device& device) {
        for (const Extent own : kernel_of(entry_of(device, kernel)).main->parameters)
          unpacked.push_back(static_cast<std::byte*>(extra[1]) + own.offset);
      });
    }
    arguments = unpacked.data();
  }
  return start_launch(kernel, request, arguments, stream);
}

}  // namespace

extern "C" Status cudaFuncGetAttributes(FunctionAttributes* attributes, const void* kernel);
extern "C" Status cudaFuncSetAttribute(const void* kernel, int attribute, int value);
extern "C" Status cudaLibraryLoadData(Program** library, const void* image);
extern "C" Status cudaLaunchKernelExC(const ExtendedConfiguration* configuration, const void* kernel,
                                      void** arguments);

CUDA_API(cuModuleLoadData)(Program** module, const void* image) { return cudaLibraryLoadData(module, image); }
CUDA_API(cuModuleLoadDataEx)(Program** module, const void* image) { return cuModuleLoadData(module, image); }
CUDA_API(cuModuleLoadFatBinary)(Program** module, const void* image) {
  return cuModuleLoadData(module, image);
}
CUDA_API(cuLibraryLoadData)(Program** module, const void* image) { return cuModuleLoadData(module, image); }
CUDA_API(cuModuleLoad)(Program** module, const char* path) {
  std::string image;
  const Status status = answer([&](Device&) { image = contents_of(path); });
  return status == Status::success ? cuModuleLoadData(module, image.c_str()) : status;
}
CUDA_API(cuLibraryLoadFromFile)(Program** module, const char* path) { return cuModuleLoad(module, path); }
CUDA_API(cudaLibraryLoadFromFile)(Program** module, const char* path) { return cuModuleLoad(module, path); }
DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuLibraryUnload)
CUDA_API(cuModuleGetLoadingMode)(int* mode) {
  return answer([&](Device&) { give(mode, 2); });
}
CUDA_API(cuLibraryGetModule)(Program** module, Program* library) {
  return answer([&](Device&) { give(module, library); });
}

SAME_AS(cuModuleGetFunction, cudaLibraryGetKernel)
SAME_AS(cuLibraryGetKernel, cudaLibraryGetKernel)
SAME_AS(cuKernelGetFunction, cudaGetKernel)
SAME_AS(cudaGetFuncBySymbol, cudaGetKernel)
/// Programs learn by its error that there is no such variable, so that is no finding.
CUDA_API(cuModuleGetGlobal_v2)(std::uint64_t* address, std::size_t* bytes, Program* module,
                               const char* name) {
  const Area* area = nullptr;
  const Status status = answer([&](Device&) { area = module->variable(name); });
  if (area == nullptr) return status == Status::success ? Status::symbol_not_found : status;
  if (address != nullptr) *address = area->address;
  if (bytes != nullptr) *bytes = area->bytes;
  return status;
}
SAME_AS(cuLibraryGetGlobal, cuModuleGetGlobal_v2)
SAME_AS(cudaLibraryGetGlobal, cuModuleGetGlobal_v2)

CUDA_API(cuLinkCreate_v2)(unsigned /*count*/, void* /*options*/, void* /*values*/, void** link) {
  return answer([&](Device&) { give(link, links().add({})); });
}
CUDA_API(cuLinkAddData_v2)(const void* link, int /*kind*/, const char* image, std::size_t bytes) {
  return answer([&](Device&) { links().at(link).inputs.emplace_back(image, bytes); });
}
CUDA_API(cuLinkAddFile_v2)(const void* link, int /*kind*/, const char* path) {
  return answer([&](Device&) { links().at(link).inputs.push_back(contents_of(path)); });
}
CUDA_API(cuLinkComplete)(const void* link, const char** image, std::size_t* bytes) {
  return answer([&](Device&) {
    const std::vector<std::string>& inputs = links().at(link).inputs;
    if (inputs.size() != 1) throw ReadError("the stand-in for CUDA lacks cuLinkComplete for several inputs");
    give(image, inputs[0].c_str());
    if (bytes != nullptr) *bytes = inputs[0].size() + 1;
  });
}
CUDA_API(cuLinkDestroy)(const void* link) {
  return answer([&](Device&) { links().remove(link); });
}

CUDA_API(cuFuncGetAttribute)(int* value, int attribute, const void* kernel) {
  FunctionAttributes own{};
  const Status status = cudaFuncGetAttributes(&own, kernel);
  // In the order of CUfunction_attribute. The later ones are of clusters.
  const std::array values{own.most_threads,
                          static_cast<int>(own.shared_bytes),
                          static_cast<int>(own.constant_bytes),
                          static_cast<int>(own.local_bytes),
                          own.registers,
                          own.ptx_version,
                          own.binary_version,
                          own.cache_mode,
                          own.most_dynamic_shared,
                          own.preferred_carveout};
  const auto place = static_cast<std::size_t>(attribute);
  *value = place < values.size() ? values[place] : 0;
  return status;
}
SAME_AS(cuKernelGetAttribute, cuFuncGetAttribute)
SAME_AS(cuFuncSetAttribute, cudaFuncSetAttribute)
CUDA_API(cuKernelSetAttribute)(int attribute, int value, const void* kernel) {
  return cudaFuncSetAttribute(kernel, attribute, value);
}
SAME_AS(cudaKernelSetAttributeForDevice, cudaFuncSetAttribute)
DOES_NOTHING(cuFuncSetCacheConfig)
DOES_NOTHING(cuKernelSetCacheConfig)
CUDA_API(cuFuncGetName)(const char** name, const void* kernel) {
  return answer([&](Device& device) { give(name, entry_of(device, kernel).symbol.c_str()); });
}
SAME_AS(cuKernelGetName, cuFuncGetName)
SAME_AS(cuOccupancyMaxActiveBlocksPerMultiprocessor, cudaOccupancyMaxActiveBlocksPerMultiprocessor)
SAME_AS(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, cudaOccupancyMaxActiveBlocksPerMultiprocessor)
SAME_AS(cuOccupancyMaxActiveClusters, cudaOccupancyMaxActiveClusters)
SAME_AS(cuOccupancyMaxPotentialClusterSize, cudaOccupancyMaxPotentialClusterSize)
CUDA_API(cuOccupancyMaxPotentialBlockSize)(int* blocks, int* threads, const void* handle,
                                           std::size_t (*shared_for)(int), std::size_t shared, int limit) {
  return answer([&](Device& device) {
    const Kernel& kernel = kernel_of(entry_of(device, handle));
    give(threads, std::min(static_cast<int>(most_threads(kernel)), limit > 0 ? limit : 1024));
    const std::size_t bytes = shared_for != nullptr ? shared_for(*threads) : shared;
    give(blocks, static_cast<int>(resident_blocks(kernel, *threads, bytes)));
  });
}

CUDA_STREAM_API(cuLaunchKernel)(const void* kernel, unsigned x, unsigned y, unsigned z, unsigned width,
                                unsigned height, unsigned depth, unsigned shared, void* stream,
                                void** arguments, void** extra) {
  return launch(kernel, {{x, y, z}, {width, height, depth}, shared}, stream, arguments, extra);
}
CUDA_STREAM_API(cuLaunchCooperativeKernel)(const void* kernel, unsigned x, unsigned y, unsigned z,
                                           unsigned width, unsigned height, unsigned depth, unsigned shared,
                                           void* stream, void** arguments) {
  return launch(kernel, {{x, y, z}, {width, height, depth}, shared, true}, stream, arguments, nullptr);
}
CUDA_STREAM_API(cuLaunchKernelEx)(const ExtendedConfiguration* given, const void* kernel, void** arguments,
                                  void** extra) {
  if (extra != nullptr) return lacking("cuLaunchKernelEx with its arguments in one buffer");
  ExtendedConfiguration configuration = *given;
  // The driver's has 32 bits, and padding.
  configuration.common.shared_bytes &= 0xFFFFFFFF;
  return cudaLaunchKernelExC(&configuration, kernel, arguments);
}

}  // namespace conformance::ptx
