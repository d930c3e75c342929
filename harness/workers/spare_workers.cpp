#include "harness/workers/spare_workers.hpp"

#include <algorithm>

#include "harness/execute/implementation.hpp"

namespace conformance {
namespace {

// Each holds a CUDA context. Placing a fault on a GPU takes two workers, and faults come in rows.
constexpr int first_spares = 2;
constexpr int most_spares = 6;

}  // namespace

std::unique_ptr<WorkerHandle> SpareWorkers::take(const WorkerOptions& options, int threads, int gpu) {
  auto& spares = by_gpu_[gpu];
  // One may have found no room on the GPU, which the worker that has ended now leaves.
  std::erase_if(spares, [](const auto& spare) { return spare->process().has_ended(); });
  if (spares.empty()) return std::make_unique<WorkerHandle>(options, threads, gpu);
  std::unique_ptr<WorkerHandle> oldest = std::move(spares.front());
  spares.pop_front();
  return oldest;
}

void SpareWorkers::replenish(const WorkerOptions& options, int threads, int gpu, int idle_cores) {
  if (!is_hosted_by_python(options.impl)) return;
  auto& spares = by_gpu_[gpu];
  while (std::ssize(spares) < std::min({first_spares + losses_, most_spares, idle_cores}))
    spares.push_back(std::make_unique<WorkerHandle>(options, threads, gpu));
}

}  // namespace conformance
