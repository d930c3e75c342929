// Replays a case from a graph while the host polls a mapped tensor, never synchronising the stream. Whenever
// a record's sequence word takes its next value, the rest of that record must already be final.
#include <fmt/core.h>
#include <thread>
#include <utility>

#include "harness/check/table.hpp"
#include "harness/execute/bit_comparison.hpp"
#include "harness/execute/capturable_program.hpp"
#include "harness/values/reference_run.hpp"

namespace conformance {
namespace {

constexpr std::chrono::seconds patience{10};

struct Publication {
  std::int64_t step;
  std::int64_t record;
  std::vector<std::int64_t> words;
};

/// What the references say the host will see.
struct Forecast {
  std::vector<Publication> publications;
  /// How many of them the host must have read before each replay may start. The device does not wait for it.
  std::vector<std::size_t> read_before;
  Tensors last_tensors;
};

Forecast forecast(const Case& item, const ObserverSpec& spec, std::uint64_t seed) {
  const Tensor initial = item.generate_inputs(seed).at(spec.tensor);
  std::vector<std::int64_t> words = initial.integers(0, initial.size());
  std::map<std::int64_t, std::size_t>
      published_in;  // By record: how many publications there are up to its latest.
  Forecast result;
  result.read_before.resize(static_cast<std::size_t>(spec.replays));
  result.last_tensors =
      run_on_references(item, seed, spec.replays, [&](std::int64_t step, const Tensors& scope) {
        std::vector<std::int64_t> now = scope.at(spec.tensor).integers(0, initial.size());
        for (std::int64_t record = 0; record * spec.record_words < initial.size(); ++record) {
          const auto first = now.begin() + record * spec.record_words;
          const auto before = words.begin() + record * spec.record_words;
          if (std::equal(first, first + spec.record_words, before)) continue;
          const std::size_t needed = published_in[record];
          if (needed > 0 && result.publications[needed - 1].step / item.steps == step / item.steps) {
            throw InvalidCase(fmt::format(
                "one replay publishes record {} and overwrites it; it needs more records or fewer steps",
                record));
          }
          std::size_t& before_replay = result.read_before[static_cast<std::size_t>(step / item.steps)];
          before_replay = std::max(before_replay, needed);
          if (first[spec.sequence_word] == before[spec.sequence_word]) continue;
          result.publications.push_back({step, record, {first, first + spec.record_words}});
          published_in[record] = result.publications.size();
        }
        words = std::move(now);
      });
  if (result.publications.empty()) {
    throw InvalidCase("no step publishes a record, so there is nothing to observe");
  }
  return result;
}

class Reader {
 public:
  struct Tear {
    const Publication* publication;
    std::int64_t word;
    std::int64_t seen;
  };

  Reader(const std::int64_t* words, const ObserverSpec& spec, const std::vector<Publication>& publications)
      : words_(words), spec_(spec), publications_(publications) {}

  void look() {
    for (std::size_t next = read_; next < publications_.size(); read_ = ++next) {
      const Publication& wanted = publications_[next];
      const std::int64_t* record = words_ + wanted.record * spec_.record_words;
      if (__atomic_load_n(record + spec_.sequence_word, __ATOMIC_ACQUIRE) !=
          wanted.words[static_cast<std::size_t>(spec_.sequence_word)]) {
        return;
      }
      for (std::int64_t word = 0; word < spec_.record_words; ++word) {
        const std::int64_t seen = __atomic_load_n(record + word, __ATOMIC_RELAXED);
        if (seen == wanted.words[static_cast<std::size_t>(word)]) continue;
        if (tears++ == 0) first_tear = {&wanted, word, seen};
        break;
      }
    }
  }

  /// False if nothing new is read for too long.
  bool wait_for(std::size_t count, Runtime& runtime) const {
    auto deadline = std::chrono::steady_clock::now() + patience;
    for (std::size_t seen = read_; read_ < count; std::this_thread::yield()) {
      runtime.let_run();
      if (std::exchange(seen, read_) != read_) deadline = std::chrono::steady_clock::now() + patience;
      if (std::chrono::steady_clock::now() > deadline) return false;
    }
    return true;
  }

  std::size_t read() const { return read_; }

  // To be read once the polling has stopped.
  std::int64_t tears = 0;
  Tear first_tear{};

 private:
  const std::int64_t* words_;
  const ObserverSpec& spec_;
  const std::vector<Publication>& publications_;
  std::atomic<std::size_t> read_ = 0;
};

std::string field_name(const Case& item, const Tensors& scope, const std::string& tensor,
                       std::int64_t index) {
  for (const Node& node : item.nodes) {
    const ResolvedCall resolved = resolve_node(node, scope);
    if (resolved.call.reachable.contains(tensor))
      return resolved.op->field_name(resolved.call, tensor, index);
  }
  return fmt::format("element {}", index);
}

Check verdict_of(const Reader& reader, const Forecast& expected, const Case& item, const ObserverSpec& spec) {
  Check check{.name = "host_observer", .status = Status::fail, .tensor = spec.tensor};
  if (reader.tears > 0) {
    const auto& [publication, word, seen] = reader.first_tear;
    check.step = publication->step;
    check.message = fmt::format(
        "{} of {} records were published before their payload; first, {} was {} and not yet {}", reader.tears,
        reader.read(),
        field_name(item, expected.last_tensors, spec.tensor, publication->record * spec.record_words + word),
        seen, publication->words[static_cast<std::size_t>(word)]);
  } else if (reader.read() < expected.publications.size()) {
    check.step = expected.publications[reader.read()].step;
    check.message = fmt::format("record {} was not published within {} s",
                                expected.publications[reader.read()].record, patience.count());
  } else {
    check.status = Status::pass;
    check.message = fmt::format("{} records read as they were published, all whole", reader.read());
  }
  return check;
}

void check_observer(CaseContext& context, const Case& item, const ObserverSpec& spec) {
  for (const Node& node : item.nodes) {
    if ((context.worker.implementation.find(node.op)->promises & CONFORMANCE_PROMISE_GRAPH_CAPTURE) == 0) {
      return context.findings.not_checked("host_observer",
                                          node.op + " does not promise that it can be captured");
    }
  }
  if (context.under_sanitizer()) return;
  const Forecast expected = forecast(item, spec, context.settings.seed);
  Runtime& runtime = context.worker.runtime();
  CapturableProgram program(context.worker, item, context.settings.seed, 1, false);
  const Region& region = program.region_of(spec.tensor);
  Reader reader(reinterpret_cast<const std::int64_t*>(region.base), spec, expected.publications);
  runtime.set_conditions({});

  const char* activity = "the graph replays that the host observes";
  std::unique_ptr<Graph> graph;
  Answer answer;
  try {
    const InImplementation inside(context.worker.heartbeat, activity);
    graph = runtime.capture([&] { answer = program.enqueue(); });
  } catch (const CaptureError& error) {
    answer = {CONFORMANCE_ERROR, error.what()};
  }
  if (!answer.ok()) {
    return context.findings.fail("host_observer", "the steps could not be captured: " + answer.message);
  }

  const bool observed = runtime.observe(
      region, [&] { reader.look(); },
      [&] {
        for (const std::size_t count : expected.read_before) {
          const InImplementation inside(context.worker.heartbeat, activity);
          if (!reader.wait_for(count, runtime)) return;
          graph->replay();
        }
        const InImplementation inside(context.worker.heartbeat, activity);
        reader.wait_for(expected.publications.size(), runtime);
      });
  if (!observed) {
    return context.findings.not_checked("host_observer",
                                        "the emulator can watch single stores only on x86-64");
  }
  {
    const InImplementation inside(context.worker.heartbeat, activity);
    runtime.synchronize();
  }
  context.findings.record(verdict_of(reader, expected, item, spec));

  Tensors last = program.tensors();
  std::erase_if(last, [](const auto& entry) { return !entry.second.addresses.empty(); });
  if (const Identity identity = compare_bits(context.worker, last, expected.last_tensors);
      identity.differing > 0) {
    context.findings.record({.name = "host_observer",
                             .status = Status::fail,
                             .message = "after the last replay, against the reference: " + describe(identity),
                             .identity = identity});
  }
}

class HostObserver final : public Checker {
 public:
  void after_program(CaseContext& context, const Tensors& /*inputs*/, const ProgramRun& /*run*/) override {
    if (context.item.observer && !context.findings.any_failed())
      check_observer(context, context.item, *context.item.observer);
  }
};

}  // namespace

std::unique_ptr<Checker> checks::host_observer() { return std::make_unique<HostObserver>(); }

}  // namespace conformance
