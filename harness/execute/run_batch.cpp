#include "harness/execute/run_batch.hpp"

#include <fmt/core.h>

#include <utility>

namespace conformance {

// The buffers go back to the pool, where nothing may still be writing to them.
RunBatch::~RunBatch() {
  if (launched_ == 0) return;
  try {
    const InImplementation inside(worker_.heartbeat, "the runs that the case left unfinished");
    worker_.runtime().synchronize();
  } catch (const std::exception&) {
    return;  // A fault stays, for the next use of the device to report.
  }
}

Answer RunBatch::launch() {
  const std::span<Run> fresh = std::span(runs_).subspan(launched_);
  std::vector<Span> writes;
  try {
    for (Run& run : fresh) {
      run.seen.impossible_workspace = run.runner->prepare(run.conditions);
      if (!run.seen.impossible_workspace) run.runner->add_staging(run.conditions.poison, {}, writes);
    }
  } catch (const OutOfMemory&) {
    runs_.resize(launched_);
    throw;
  }
  launched_ = runs_.size();
  worker_.runtime().write(writes);
  for (Run& run : fresh) {
    if (!run.seen.impossible_workspace) run.seen.answer = run.runner->call_staged(run.conditions);
  }
  return runs_.back().seen.answer;
}

std::vector<RunBatch::Run> RunBatch::finish() {
  launch();
  std::vector<Run> runs = std::exchange(runs_, {});
  launched_ = 0;
  const InImplementation inside(worker_.heartbeat, fmt::format("{} runs, up to that {}", runs.size(),
                                                               runs.back().conditions.description));
  const Tensors none;
  std::vector<Span> spans;
  std::vector<std::size_t> ends;
  for (Run& run : runs) {
    if (!run.seen.impossible_workspace)
      run.runner->add_inspection(run.conditions.poison, run.baseline != nullptr ? *run.baseline : none,
                                 run.seen, spans);
    ends.push_back(spans.size());
  }
  const Offsets offsets = worker_.runtime().compare(spans);
  for (std::size_t i = 0, first = 0; i < runs.size(); first = ends[i++]) {
    note_differences(std::span(spans).subspan(first, ends[i] - first), std::span(offsets).subspan(first),
                     runs[i].seen);
  }
  return runs;
}

}  // namespace conformance
