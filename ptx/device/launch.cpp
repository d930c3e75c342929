#include "ptx/device/launch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "ptx/device/device_malloc.hpp"
#include "ptx/device/repeats.hpp"
#include "ptx/device/watched_launch.hpp"

namespace conformance::ptx {
namespace {

void check_limits(const Entry& entry, const Kernel& kernel, const LaunchRequest& request) {
  struct Limit {
    const char* name;
    std::uint64_t value, least, most;
    Status status = Status::invalid_configuration;
  };
  const auto& [grid, block] = std::tie(request.grid, request.block);
  const std::uint64_t resident = request.is_cooperative
                                     ? resident_blocks(kernel, block.count(), request.shared_bytes)
                                     : ~std::uint64_t{0};
  for (const Limit& limit :
       {Limit{"grid.x", grid.x, 1, 0x7FFFFFFF}, Limit{"grid.y", grid.y, 1, 65535},
        Limit{"grid.z", grid.z, 1, 65535}, Limit{"block.z", block.z, 1, 64},
        Limit{"the number of threads per block", block.count(), 1, 1024},
        Limit{"the number of threads per block", block.count(), kernel.function->required_threads,
              most_threads(kernel), Status::invalid_value},
        Limit{"dynamic shared memory in bytes", request.shared_bytes, 0, most_dynamic_shared(entry, kernel),
              Status::invalid_value},
        Limit{"the number of cooperating blocks", grid.count(), 1, resident,
              Status::cooperative_launch_too_large}}) {
    if (limit.value >= limit.least && limit.value <= limit.most) continue;
    throw ApiError(limit.status,
                   Finding(Finding::Kind::launch_limit,
                           fmt::format("an invalid launch of {}: {} is {}, and CUDA allows it {} to {}",
                                       kernel.name, limit.name, limit.value, limit.least, limit.most)));
  }
}

/// Gives the request the kernel's own cluster, and holds either to CUDA's limits.
void settle_cluster(const Entry& entry, const Kernel& kernel, LaunchRequest& request) {
  const Function& function = *kernel.function;
  const auto refuse = [&](const std::string& cause) {
    throw ApiError(
        Status::invalid_cluster_size,
        Finding(Finding::Kind::launch_limit, fmt::format("an invalid launch of {}: {}", kernel.name, cause)));
  };
  if (function.cluster) {
    const auto own = std::bit_cast<Dim3>(*function.cluster);
    if (request.cluster && request.cluster != own)
      refuse(
          fmt::format("its cluster is {}, and the kernel's is {}", to_text(*request.cluster), to_text(own)));
    request.cluster = own;
  }
  if (!request.cluster)
    return function.needs_cluster ? refuse("it needs a cluster, and is given none") : void();
  const Dim3 cluster = *request.cluster;
  Dim3& grid = request.grid;
  if (function.counts_clusters) grid = {grid.x * cluster.x, grid.y * cluster.y, grid.z * cluster.z};
  if (const std::uint64_t most = most_cluster_blocks(entry, kernel);
      cluster.count() == 0 || cluster.count() > most)
    refuse(fmt::format("its cluster has {} blocks, and may have 1 to {} on sm_{}", cluster.count(), most,
                       Device::instance().architecture().number));
  if (grid.x % cluster.x != 0 || grid.y % cluster.y != 0 || grid.z % cluster.z != 0)
    refuse(fmt::format("its grid {} is no multiple of its cluster {}", to_text(grid), to_text(cluster)));
}

void run(Entry& entry, const Kernel& plain, const LaunchRequest& request, std::vector<std::byte> parameters,
         const Stream& stream) {
  Device& device = Device::instance();
  const Kernel& kernel = plain.has_open_results && device.rounding != Rounding::plain
                             ? entry.program->kernel(entry.symbol, device.rounding)
                             : plain;
  device.has_met_open_results |= plain.has_open_results;
  ++device.launches;
  device.have_blocks_communicated |= plain.communicates;
  device.on_launch(plain);
  device.settings.multiprocessors = device.architecture().multiprocessors;
  Launch launch{kernel,
                device.memory,
                device.settings,
                device.findings,
                request.grid,
                request.block,
                request.cluster,
                request.shared_bytes,
                {.name = "the kernel's parameters",
                 .bytes = parameters.size(),
                 .data = parameters.data(),
                 .window = Window::parameter,
                 .is_read_only = true}};
  if (request.is_cooperative)
    launch.grid_workspace =
        device.heap.allocate(8, MemoryType::device, Source::runtime, "the grid's barrier").address;
  device.late_stores.begin_launch(request.starts_early && stream.is_held &&
                                  device.architecture().number >= 90);
  if (device.late_stores.are_withheld()) launch.await_predecessor = [&] { device.late_stores.land(); };
  launch.add_watchers = [&](Watchers& watchers) {
    if (device.furthest_accesses) device.furthest_accesses->watch(watchers);
  };
  // Also after a fault, which can then be described as one in freed memory.
  const std::unique_ptr<DeviceMalloc, void (*)(DeviceMalloc*)> heap(
      &DeviceMalloc::instance(), [](DeviceMalloc* own) { own->end_launch(); });
  launch.heap = heap.get();
  device.host_watch && !stream.is_held ? run_or_replay(device, launch, request.is_cooperative)
                                       : run_watched(launch, device.stream_races());
  // Only a kernel on the same stream lets the next start early.
  if (!stream.is_held) device.late_stores.settle();
  if (request.is_cooperative) device.heap.free(reinterpret_cast<void*>(launch.grid_workspace));
}

}  // namespace

std::uint64_t most_dynamic_shared(const Entry& entry, const Kernel& kernel) {
  return entry.most_dynamic_shared.value_or(default_shared_bytes -
                                            std::min(kernel.static_shared_bytes(), default_shared_bytes));
}

std::uint64_t most_cluster_blocks(const Entry& entry, const Kernel& kernel) {
  const std::uint64_t of_gpu = Device::instance().architecture().most_cluster_blocks;
  const std::uint64_t of_kernel = kernel.function->most_cluster_blocks;
  return std::min({of_gpu, entry.allows_large_clusters ? of_gpu : portable_cluster_blocks,
                   of_kernel != 0 ? of_kernel : of_gpu});
}

std::uint64_t most_threads(const Kernel& kernel) {
  const std::uint64_t declared = std::max(kernel.function->most_threads, kernel.function->required_threads);
  return declared == 0 ? 1024 : std::min<std::uint64_t>(declared, 1024);
}

std::uint64_t blocks_per_multiprocessor(const Kernel& kernel, std::uint64_t threads,
                                        std::uint64_t shared_bytes) {
  constexpr std::uint64_t reserved = 1024;
  const std::uint64_t warps = std::max<std::uint64_t>((threads + warp_size - 1) / warp_size, 1);
  const Architecture limits = Device::instance().architecture();
  return threads > most_threads(kernel)
             ? 0
             : std::min({limits.most_threads / warp_size / warps, limits.most_blocks,
                         (limits.most_shared_bytes + reserved) /
                             (kernel.static_shared_bytes() + shared_bytes + reserved)});
}

std::uint64_t resident_blocks(const Kernel& kernel, std::uint64_t threads, std::uint64_t shared_bytes) {
  return Device::instance().architecture().multiprocessors *
         blocks_per_multiprocessor(kernel, threads, shared_bytes);
}

Task launch_of(Entry& entry, LaunchRequest request, const void* const* arguments) {
  const Kernel& kernel = entry.program->kernel(entry.symbol, Rounding::plain);
  settle_cluster(entry, kernel, request);
  check_limits(entry, kernel, request);
  require(arguments != nullptr || kernel.main->parameters.empty(), "the kernel's arguments are missing");
  std::vector<std::byte> parameters(kernel.parameter_bytes);
  for (const Extent extent : kernel.main->parameters)
    std::memcpy(parameters.data() + extent.offset, *arguments++, extent.bytes);
  entry.was_launched = true;
  return {.kind = Task::Kind::kernel,
          .work = [&entry, &kernel, request, parameters = std::move(parameters)](
                      const Stream& own) { run(entry, kernel, request, parameters, own); },
          .origin = Device::instance().caller(),
          .starts_early = request.starts_early && kernel.module->architecture >= 90};
}

}  // namespace conformance::ptx
