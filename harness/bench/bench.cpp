#include "harness/bench/bench.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "harness/execute/capturable_program.hpp"
#include "harness/support/parallel.hpp"
#include "harness/support/usage_error.hpp"
#include "harness/values/reference_run.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

constexpr int sample_count = 15;
constexpr int min_replays = 3;
constexpr int max_replays = 100;
/// One direct run, a warm-up, a trial that sizes the samples, and the samples.
constexpr int most_runs = 1 + 2 * min_replays + sample_count * max_replays;

struct Timing {
  double seconds;
  std::size_t nodes;

  std::string text() const {
    return fmt::format("{:9.1f} us  {:4} nodes  {:8.2f} us per node", seconds * 1e6, nodes,
                       seconds * 1e6 / static_cast<double>(nodes));
  }
};

class Bench {
 public:
  Bench(WorkerResources& worker, TimedRuntime& runtime, std::uint64_t seed)
      : worker_(worker), runtime_(runtime), seed_(seed) {}

  void run(const Case& item) {
    const BenchSpec spec = item.bench.value_or(BenchSpec{});
    fmt::print("\n{}\n", printable(item.id));
    check_addresses_of(item);
    CapturableProgram fused(worker_, item, seed_, spec.layers, false);
    const Timing timing = time(fused);
    fmt::print("  kernels         {}\n", timing.text());
    if (spec.min_chain_speedup) {
      CapturableProgram unfused(worker_, item, seed_, spec.layers, true);
      const Timing chain = time(unfused);
      fmt::print("  exported chain  {}\n", chain.text());
      print_ratio("speed-up over the chain", chain.seconds / timing.seconds, spec.min_chain_speedup, true);
    }
    if (spec.max_empty_ratio) against_empty_nodes(timing, *spec.max_empty_ratio);
    if (spec.min_copy_share || (!spec.min_chain_speedup && !spec.max_empty_ratio)) {
      against_copy(timing, spec.bytes ? static_cast<std::size_t>(*spec.bytes * spec.layers) : fused.bytes(),
                   spec.min_copy_share);
    }
    std::fflush(stdout);
  }

 private:
  /// State moves on with every replay, so the references must go through as many as there can be.
  void check_addresses_of(const Case& item) const {
    const auto points = [](const auto& input) { return !input.second.addresses.empty(); };
    for (std::int64_t layer = 0; layer < item.bench.value_or(BenchSpec{}).layers; ++layer) {
      const std::uint64_t seed = seed_ + static_cast<std::uint64_t>(layer);
      if (std::ranges::any_of(item.generate_inputs(seed), points)) {
        run_on_references(item, seed, most_runs, [](std::int64_t, const Tensors&) {});
      }
    }
  }

  Timing time(CapturableProgram& program) {
    return time([&] {
      if (const Answer answer = program.enqueue(); !answer.ok()) {
        throw UsageError("a call was not answered: " + answer.message);
      }
    });
  }

  /// The median of the samples, each of enough replays to take about 3 ms.
  Timing time(const std::function<void()>& enqueue) {
    enqueue();  // Loads the code, which a capture must not have to do.
    runtime_.synchronize();
    const std::unique_ptr<Graph> graph = runtime_.capture(enqueue);
    const auto sample = [&](int replays) {
      return runtime_.seconds_of([&] {
        for (int i = 0; i < replays; ++i) graph->replay();
      }) / replays;
    };
    sample(min_replays);
    const int replays =
        static_cast<int>(std::clamp(3e-3 / sample(min_replays), double{min_replays}, double{max_replays}));
    std::vector<double> samples(sample_count);
    for (double& seconds : samples) seconds = sample(replays);
    std::ranges::sort(samples);
    return {samples[samples.size() / 2], graph->node_count()};
  }

  void against_empty_nodes(const Timing& timing, double target) {
    const auto empty_nodes = [&](bool early_start) {
      return time([&] {
        for (std::size_t i = 0; i < timing.nodes; ++i) runtime_.enqueue_empty_kernel(early_start);
      });
    };
    const Timing plain = empty_nodes(false);
    fmt::print("  empty kernels   {}\n  started early   {}\n", plain.text(), empty_nodes(true).text());
    print_ratio("time over the empty kernels'", timing.seconds / plain.seconds, target, false);
  }

  /// The fastest of the copy kernels, moving as many bytes in all as the work does.
  void against_copy(const Timing& timing, std::size_t bytes, std::optional<double> target) {
    const std::size_t half = std::max<std::size_t>(bytes / 32 * 16, 16);
    const TensorDefinition noise = parse_tensor(
        "noise",
        parse_json(fmt::format(
            R"({{"dtype": "int64", "shape": [{}], "fill": {{"uniform": ["min", "max"]}}}})", half / 8)),
        {});
    const Tensor from = worker_.memory.resident(noise.generate(0));
    const Tensor to = worker_.memory.allocate(from.spec());
    double best = std::numeric_limits<double>::infinity();
    for (int variant = 0; variant < TimedRuntime::copy_variants; ++variant) {
      best = std::min(best, time([&] {
                              runtime_.enqueue_copy_kernel(DeviceMemory::address_of(to),
                                                           DeviceMemory::address_of(from), half, variant);
                            }).seconds);
    }
    const double rate = static_cast<double>(bytes) / timing.seconds;
    const double copy_rate = 2 * static_cast<double>(half) / best;
    fmt::print("  bandwidth       {:9.0f} GB/s against {:.0f} for the copy kernel{}\n", rate / 1e9,
               copy_rate / 1e9,
               bytes < 4 * runtime_.cache_bytes() ? " (small enough for the L2 cache to help)" : "");
    print_ratio("share of the copy's bandwidth", rate / copy_rate, target, true);
  }

  static void print_ratio(const char* name, double ratio, std::optional<double> target, bool at_least) {
    fmt::print("  => {}: {:.3f}", name, ratio);
    if (target) {
      fmt::print("  (target {} {}: {})", at_least ? ">=" : "<=", *target,
                 (at_least ? ratio >= *target : ratio <= *target) ? "met" : "MISSED");
    }
    fmt::print("\n");
  }

  WorkerResources& worker_;
  TimedRuntime& runtime_;
  std::uint64_t seed_;
};

}  // namespace

int run_benchmarks(const WorkerOptions& options, const std::vector<Case>& cases) {
  const Backend* backend = find_backend(options.backend);
  if (backend == nullptr) backend = &*std::ranges::find_if(all_backends(), &Backend::is_gpu);
  if (!backend->is_gpu())
    throw UsageError("--bench needs a GPU: the emulator's times say nothing about a kernel");
  Heartbeat unwatched;
  WorkerResources worker(load_implementation(options.impl, std::string(backend->name)), processor_count(),
                         unwatched);
  auto& runtime = dynamic_cast<TimedRuntime&>(worker.runtime());
  fmt::print("Timing {} on {} ({}). Values are not checked here.\n", printable(options.impl),
             runtime.device_name(), runtime.version());
  Bench bench(worker, runtime, options.seed);
  for (const Case& item : cases) {
    bench.run(item);
    worker.memory.release_idle();  // So that no benchmark inherits another's layout of memory.
  }
  return 0;
}

}  // namespace conformance
