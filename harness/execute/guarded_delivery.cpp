// The ways in which a call and its inputs reach the device.
#include <algorithm>
#include <utility>

#include "harness/execute/guarded_runner.hpp"

namespace conformance {

Answer GuardedRunner::call_with(std::span<const GuardedBuffer> buffers) {
  const bool has_workspace = !buffers.empty() && buffers.back().role == GuardedBuffer::Role::workspace;
  return abi_.run(has_workspace ? buffers.back().data : nullptr,
                  has_workspace ? buffers.back().tensor.bytes() : 0, worker_.runtime().stream());
}

Answer GuardedRunner::call_directly(bool watches_host) {
  std::vector<Region> of_device;
  for (const GuardedBuffer& item : buffers_) {
    if (watches_host && item.region && item.region->memory == Memory::device)
      of_device.push_back(*item.region);
  }
  Answer answer;
  const auto started = std::chrono::steady_clock::now();
  worker_.runtime().run_without_access_to(of_device, [&] { answer = call(); });
  call_time_ = std::chrono::ceil<std::chrono::microseconds>(std::chrono::steady_clock::now() - started);
  return answer;
}

/// Padded, and with a workspace of their own, so that other faults do not show as one of streams.
std::vector<GuardedBuffer> GuardedRunner::spare_outputs() const {
  std::vector<GuardedBuffer> spares;
  for (const GuardedBuffer& item : buffers_) {
    if (item.on_host() || (!item.is_result() && item.role != GuardedBuffer::Role::workspace)) continue;
    GuardedBuffer& spare = spares.emplace_back(item);
    spare.region = worker_.memory.allocate(item.bytes() + 2 * GuardedBuffer::padding, Memory::device);
    spare.place(Placement::padded);
  }
  return spares;
}

void GuardedRunner::call_into(std::span<const GuardedBuffer> spares, int times) {
  for (const GuardedBuffer& spare : spares) abi_.set_address(spare.name, spare.data);
  for (int i = 0; i < times; ++i) call_with(spares);
  for (const GuardedBuffer& spare : spares) abi_.set_address(spare.name, buffer(spare.name).data);
}

void GuardedRunner::deliver_late(const RunConditions& conditions, Observations& seen) {
  using namespace std::chrono_literals;
  Runtime& runtime = worker_.runtime();
  std::vector<Span> contents;
  std::vector<std::shared_ptr<const Region>> copies;
  const std::vector spares = conditions.calls_ahead > 0 ? spare_outputs() : std::vector<GuardedBuffer>();
  std::vector<Span> taken;
  std::vector<Span> put_back;
  for (const GuardedBuffer& item : buffers_) {
    if (item.on_host()) continue;
    if (!item.borrows) contents.push_back(item.contents(conditions.poison));
    if (conditions.delivery != Delivery::read_at_once || !item.is_result()) continue;
    std::byte* const copy = copies.emplace_back(worker_.memory.allocate(item.bytes(), Memory::device))->base;
    taken.push_back({copy, item.bytes(), item.data});
    put_back.push_back({item.data, item.bytes(), copy});
  }
  const auto enqueue = [&] {
    conditions.delivery == Delivery::slow_inputs ? runtime.write_slowly(contents) : runtime.write(contents);
    move_strided(false);
    call_into(spares, conditions.calls_ahead);
    seen.answer = call();
    runtime.write(taken);
  };
  // A call that waits for its stream cannot return before the stall ends, so the stall is kept short. The
  // slack is for a busy host.
  const auto slack = conditions.is_patient ? 1000us : 100us;
  seen.inputs_came_late =
      runtime.with_stalled_stream(enqueue, slack + (1 + conditions.calls_ahead) * call_time_ +
                                               std::min<std::chrono::microseconds>(3 * call_time_, 1s));
  runtime.synchronize();
  if (put_back.empty()) return;
  runtime.write(put_back);
  runtime.synchronize();
}

void GuardedRunner::deliver_by_graph(const RunConditions& conditions, Answer& answer) {
  Runtime& runtime = worker_.runtime();
  const auto replay = [&](bool on_decoys) {
    stage(conditions.poison, {on_decoys, false, true});
    graph_->replay();
    if (!conditions.trusts_stream) runtime.synchronize();
  };
  try {
    if (conditions.delivery == Delivery::graph) {
      graph_ = runtime.capture([&] { answer = call(); });
      runtime.synchronize();
      // So that what it leaves in the workspace is stale for the next.
      if (answer.ok()) replay(true);
    }
    if (conditions.delivery == Delivery::last_graph || answer.ok()) return replay(false);
  } catch (const CaptureError& error) {
    answer = {CONFORMANCE_ERROR, std::string("the capture failed: ") + error.what()};
  }
  graph_.reset();
  // Or else the decoys would be taken for changed inputs.
  stage(conditions.poison, {false, false, true});
  runtime.synchronize();
}

Observations GuardedRunner::deliver(const RunConditions& conditions) {
  Runtime& runtime = worker_.runtime();
  const bool direct = conditions.delivery == Delivery::direct;
  const bool in_one_go = conditions.trusts_stream && (direct || conditions.delivery == Delivery::last_graph);
  stage(conditions.poison, {!direct, !direct, false});
  worker_.own_memory.begin_run(conditions);
  if (!in_one_go) runtime.synchronize();

  Observations seen;
  if (direct) {
    seen.unguarded_allocations =
        worker_.own_memory.serve([&] { seen.answer = call_directly(conditions.is_thorough); });
    if (!in_one_go) runtime.synchronize();
  } else if (conditions.delivery == Delivery::graph || conditions.delivery == Delivery::last_graph) {
    deliver_by_graph(conditions, seen.answer);
  } else {
    deliver_late(conditions, seen);
  }
  return seen;
}

}  // namespace conformance
