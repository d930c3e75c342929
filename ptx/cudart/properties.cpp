// What the device says about itself.
#include <algorithm>
#include <cstring>

#include "ptx/cudart/api.hpp"
#include "ptx/device/device_malloc.hpp"
#include "ptx/device/launch.hpp"

namespace conformance::ptx {
namespace {

struct Property {
  /// Its cudaDeviceAttr, or zero.
  int attribute;
  /// Its place in the cudaDeviceProp of CUDA 12 and of CUDA 13, or zero.
  std::array<std::size_t, 2> offsets;
  std::uint64_t value;
  std::size_t bytes = sizeof(int);
};

/// All others are zero.
std::vector<Property> properties(const Device& device) {
  const auto architecture = static_cast<std::uint64_t>(device.architecture().number);
  const std::uint64_t shared = device.architecture().most_shared_bytes;
  const std::uint64_t is_hopper = architecture >= 90 ? 1 : 0;
  return {{0, {288, 288}, Heap::total_bytes(), 8},
          {8, {296, 296}, default_shared_bytes, 8},
          {12, {304, 304}, 65536},  // Registers of a block.
          {10, {308, 308}, warp_size},
          {11, {312, 312}, 0x7FFFFFFF, 8},  // Pitch.
          {1, {320, 320}, 1024},            // Threads of a block, in all and along each axis.
          {2, {324, 324}, 1024},
          {3, {328, 328}, 1024},
          {4, {332, 332}, 64},
          {5, {336, 336}, 0x7FFFFFFF},  // Blocks along each axis.
          {6, {340, 340}, 65535},
          {7, {344, 344}, 65535},
          {13, {348, 0}, 1'000'000},  // The clock in kHz.
          {9, {352, 352}, 65536, 8},  // Constant memory.
          {75, {360, 360}, architecture / 10},
          {76, {364, 364}, architecture % 10},
          {14, {368, 368}, 512, 8},  // Alignment of textures.
          {15, {384, 0}, 1},         // Copies overlap kernels.
          {16, {388, 384}, device.architecture().multiprocessors},
          {19, {400, 392}, 1},        // Maps host memory.
          {31, {576, 560}, 1},        // Kernels overlap.
          {40, {600, 584}, 2},        // Copy engines.
          {41, {604, 588}, 1},        // Unified addresses.
          {36, {608, 0}, 1'000'000},  // The memory's clock in kHz, and its bus in bits.
          {37, {612, 592}, 256},
          {38, {616, 596}, 1 << 20},  // L2 cache. Timing loops fill as much each time.
          {39, {624, 604}, device.architecture().most_threads},  // Threads of a multiprocessor.
          {78, {628, 608}, 1},                                   // Priorities of streams.
          {81, {640, 624}, shared + 1024, 8},  // Shared memory and registers of a multiprocessor.
          {82, {648, 632}, 65536},
          {83, {652, 636}, 1},  // Managed memory, also while kernels run.
          {89, {676, 656}, 1},
          {95, {688, 668}, 1},  // Cooperative launches.
          {97, {696, 672}, shared, 8},
          {106, {712, 688}, device.architecture().most_blocks},  // Blocks of a multiprocessor.
          {111, {720, 696}, 1024, 8},    // Shared memory that is reserved for a block.
          {99, {728, 704}, 1},           // cudaHostRegister.
          {115, {744, 720}, 1},          // cudaMallocAsync.
          {120, {772, 748}, is_hopper},  // Clusters, and tensor maps.
          {127, {}, is_hopper}};
}

Status describe(char* structure, int number, bool is_of_13) {
  return answer([&](Device& device) {
    require(number == 0, Status::invalid_device);
    std::fill_n(structure, is_of_13 ? 1008 : 1032, 0);
    std::ranges::copy(std::string_view(device_name), structure);
    for (const Property& property : properties(device)) {
      if (const std::size_t offset = property.offsets[is_of_13 ? 1 : 0])
        std::memcpy(structure + offset, &property.value, property.bytes);
    }
  });
}

constexpr unsigned malloc_heap_size = 2;

/// By its cudaLimit. These are only remembered.
std::size_t& other_limit(unsigned limit) {
  static std::array<std::size_t, 7> values{1024, 1 << 20, 0, 2, 2048, 64, 0};
  require(limit < values.size(), "there is no such limit");
  return values[limit];
}

template <class T>
Status answer_with(T* to, T value) {
  return answer([&](Device&) { give(to, value); });
}

}  // namespace

CUDA_API(cudaGetDeviceProperties_v2)(char* structure, int number) {
  return describe(structure, number, false);
}
CUDA_API(cudaGetDeviceProperties)(char* structure, int number) { return describe(structure, number, true); }
CUDA_API(cudaDeviceGetAttribute)(int* value, int attribute, int number) {
  return answer([&](Device& device) {
    require(number == 0, Status::invalid_device);
    const std::vector<Property> all = properties(device);
    const auto found = std::ranges::find(all, attribute, &Property::attribute);
    give(value, found == all.end() ? 0 : static_cast<int>(found->value));
  });
}

CUDA_API(cudaGetDeviceCount)(int* count) { return answer_with(count, 1); }
// PyTorch calls these two several times for each operator.
CUDA_API(cudaGetDevice)(int* number) {
  if (number == nullptr) return answer_with(number, 0);
  *number = 0;
  return Status::success;
}
CUDA_API(cudaSetDevice)(int number) {
  if (number == 0) return Status::success;
  // Python raises it, and a suite's tests for several GPUs expect that.
  if (Device::instance().serves_python) return Status::invalid_device;
  return answer([&](Device&) { require(number == 0, Status::invalid_device); });
}
CUDA_API(cudaDriverGetVersion)(int* version) { return answer_with(version, 13000); }
CUDA_API(cudaRuntimeGetVersion)(int* version) { return answer_with(version, 13000); }
CUDA_API(cudaDeviceCanAccessPeer)(int* can) { return answer_with(can, 0); }
CUDA_API(cudaDeviceGetStreamPriorityRange)(int* least, int* greatest) {
  if (greatest != nullptr) *greatest = highest_priority;
  return least != nullptr ? answer_with(least, 0) : Status::success;
}

CUDA_API(cudaDeviceSetLimit)(unsigned limit, std::size_t value) {
  return answer([&](Device&) {
    limit == malloc_heap_size ? DeviceMalloc::instance().set_limit(value) : void(other_limit(limit) = value);
  });
}
CUDA_API(cudaDeviceGetLimit)(std::size_t* value, unsigned limit) {
  return answer([&](Device&) {
    give(value, limit == malloc_heap_size ? DeviceMalloc::instance().limit() : other_limit(limit));
  });
}

// Settings that change no result.
CUDA_API(cudaSetDeviceFlags)() { return Status::success; }
CUDA_API(cudaDeviceSetCacheConfig)() { return Status::success; }
CUDA_API(cudaDeviceSetSharedMemConfig)() { return Status::success; }
CUDA_API(cudaCtxResetPersistingL2Cache)() { return Status::success; }
CUDA_API(cudaProfilerStart)() { return Status::success; }
CUDA_API(cudaProfilerStop)() { return Status::success; }

}  // namespace conformance::ptx
