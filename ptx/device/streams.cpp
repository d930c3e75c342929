#include "ptx/device/streams.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ptx/device/status.hpp"

namespace conformance::ptx {
namespace {

void append(Steps& to, const Steps& steps) {
  std::ranges::copy_if(steps, std::back_inserter(to),
                       [&](const auto& step) { return !step->is_done && std::ranges::count(to, step) == 0; });
}

/// Marks `wanted` and all that they follow among `steps`, which are in the order of their submission.
void mark_needed(const Steps& wanted, const Steps& steps) {
  for (const auto& step : wanted) step->is_needed = true;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    for (const auto& earlier : (*step)->after) earlier->is_needed |= (*step)->is_needed;
  }
}

[[noreturn]] void spoil(Capture& capture, Status status) {
  capture.is_spoilt = true;
  throw ApiError(status);
}

}  // namespace

Streams::Streams(std::function<void(const Step&)> run) : run_(std::move(run)) {
  legacy_ = &create(false);
  handles_[nullptr] = handles_[reinterpret_cast<void*>(1)] = legacy_;
}

Stream& Streams::create(bool is_blocking) {
  Stream* const stream =
      all_.emplace_back(std::make_unique<Stream>(Stream{.id = all_.size() + 1, .is_blocking = is_blocking}))
          .get();
  return *(handles_[stream] = stream);
}

void Streams::destroy(const void* handle) {
  Stream& stream = find(handle);
  require(handle == &stream, "a default stream cannot be destroyed", Status::invalid_handle);
  handles_.erase(handle);
  spare_tracks_.insert(spare_tracks_.end(), stream.tracks.begin(), stream.tracks.end());
  stream.clock = stream.asked = {};
}

void Streams::destroy_all() {
  std::erase_if(handles_, [&](const auto& entry) { return entry.second != legacy_; });
}

Stream& Streams::find(const void* handle) {
  if (handle == per_thread_stream) {
    thread_local const Stream* own = nullptr;
    if (own == nullptr || !handles_.contains(own)) own = &create(true);
    handle = own;
  }
  require(handles_.contains(handle), "the stream was never made, or has been destroyed",
          Status::invalid_handle);
  return *handles_.at(handle);
}

void Streams::run(const Step& step) {
  run_(step);
  if (trusts_callbacks_ && step.task.kind == Task::Kind::callback) host_.join(step.moment.after);
}

void Streams::trust_callbacks() {
  trusts_callbacks_ = true;
  finish(Steps(pending_));
}

Steps Streams::predecessors(Stream& stream) {
  Steps steps;
  append(steps, stream.last);
  if (stream.is_blocking) append(steps, legacy_->last);
  if (&stream != legacy_) return steps;
  for (const auto& [handle, other] : handles_) {
    if (other->is_blocking && other->capture) spoil(*other->capture, Status::capture_implicit);
    if (other->is_blocking) append(steps, other->last);
  }
  return steps;
}

VectorClock Streams::clock_of(const Stream& stream) const {
  VectorClock clock = stream.clock;
  clock.join(host_);
  if (stream.is_blocking) clock.join(legacy_->clock);
  if (&stream == legacy_) clock.join(of_blocking_);
  return clock;
}

void Streams::advance(Stream& stream, VectorClock clock) {
  if (stream.is_blocking) of_blocking_.join(clock);
  stream.clock = std::move(clock);
}

std::uint32_t Streams::new_track() {
  // Or else the clocks would grow with every stream that a program has ever had.
  const auto spare = std::ranges::find_if(
      spare_tracks_, [&](std::uint32_t track) { return host_.has(Position{track, lengths_[track]}); });
  if (spare == spare_tracks_.end()) {
    lengths_.push_back(0);
    return static_cast<std::uint32_t>(lengths_.size() - 1);
  }
  const std::uint32_t track = *spare;
  spare_tracks_.erase(spare);
  return track;
}

VectorClock Streams::add(Stream& stream, const Task& task, const VectorClock& after, Position previous) {
  if (task.child) {
    const auto& nodes = task.child->nodes;
    std::vector<VectorClock> clocks(nodes.size(), after);
    std::vector<Position> positions(nodes.size());
    VectorClock end = after;
    for (const std::size_t place : task.child->in_order()) {
      for (const std::size_t earlier : nodes[place].after) clocks[place].join(clocks[earlier]);
      const Position only = nodes[place].after.size() == 1 ? positions[nodes[place].after[0]] : Position{};
      clocks[place] = add(stream, nodes[place].task, clocks[place], only);
      positions[place] = stream.latest;
      end.join(clocks[place]);
    }
    stream.latest = {};
    return end;
  }
  auto track = std::ranges::find_if(
      stream.tracks, [&](std::uint32_t own) { return after.has(Position{own, lengths_[own]}); });
  if (track == stream.tracks.end()) track = stream.tracks.insert(track, new_track());
  stream.latest = {*track, ++lengths_[*track]};
  Moment moment{stream.latest, after, task.starts_early && !host_.has(previous) ? previous : Position{}};
  moment.after.add(moment.position);
  const auto step = std::make_shared<Step>(Step{task, moment, &stream, predecessors(stream)});
  if (stream.is_held || !step->after.empty() ||
      (task.kind == Task::Kind::callback && task.origin != nullptr && !trusts_callbacks_)) {
    stream.last = {pending_.emplace_back(step)};
  } else {
    run(*step);
  }
  return moment.after;
}

void Streams::submit(Stream& stream, Task task) {
  if (!stream.capture) return advance(stream, add(stream, task, clock_of(stream), stream.latest));
  require(!stream.capture->is_spoilt, Status::capture_invalidated);
  stream.capture->graph.nodes.push_back({std::move(task), stream.last_captured});
  stream.last_captured = {stream.capture->graph.nodes.size() - 1};
}

void Streams::launch(TaskGraph& graph, Stream& stream) {
  if (stream.capture)
    return submit(stream, {.kind = Task::Kind::graph, .child = std::make_shared<TaskGraph>(graph)});
  stream.clock.join(graph.last_launch);
  submit(stream, {.kind = Task::Kind::graph, .child = {std::shared_ptr<void>(), &graph}});
  graph.last_launch = stream.clock;
}

void Streams::record(Event& event, Stream& stream) {
  const auto time = std::make_shared<std::chrono::steady_clock::time_point>();
  if (!stream.capture)
    submit(stream, {.work = [time](const Stream&) { *time = std::chrono::steady_clock::now(); }});
  event = {event.has_timing, stream.last, stream.clock, stream.capture, stream.last_captured, time};
}

void Streams::make_wait(Stream& stream, const Event& event) {
  if (!event.capture || event.capture->has_ended) {
    if (stream.capture && !event.capture && event.time) spoil(*stream.capture, Status::capture_isolation);
    if (event.capture || stream.capture) return;
    append(stream.last, event.after);
    VectorClock clock = clock_of(stream);
    clock.join(event.clock);
    advance(stream, std::move(clock));
    return;
  }
  if (&stream == legacy_) spoil(*event.capture, Status::capture_implicit);
  if (stream.capture && stream.capture != event.capture) spoil(*stream.capture, Status::capture_isolation);
  stream.capture = event.capture;
  for (const std::size_t place : event.captured) {
    if (std::ranges::count(stream.last_captured, place) == 0) stream.last_captured.push_back(place);
  }
}

void Streams::finish(const Steps& steps) {
  mark_needed(steps, pending_);
  const auto later = std::stable_partition(pending_.begin(), pending_.end(),
                                           [](const auto& step) { return step->is_needed; });
  const Steps now(pending_.begin(), later);
  pending_.erase(pending_.begin(), later);
  for (const auto& step : now) {
    step->stream->was_awaited = true;
    run(*step);
    *step = {{}, {}, nullptr, {}, true};
  }
}

void Streams::finish(Stream& stream) {
  if (stream.capture) spoil(*stream.capture, Status::capture_unsupported);
  stream.was_awaited = true;
  finish(predecessors(stream));
  host_ = clock_of(stream);
}

void Streams::finish(const Event& event) {
  require(!event.capture || event.capture->has_ended, Status::capture_unsupported);
  if (event.capture) return;
  finish(event.after);
  host_.join(event.clock);
}

void Streams::finish_all() {
  for (const auto& [handle, stream] : handles_) {
    if (stream->is_held && !stream->capture) finish(*stream);
  }
  finish(Steps(pending_));
  for (std::uint32_t track = 0; track < lengths_.size(); ++track) host_.add({track, lengths_[track]});
}

void Streams::begin_capture(Stream& stream, CaptureMode mode) {
  require(&stream != legacy_, Status::capture_unsupported);
  require(!stream.capture, Status::illegal_state);
  stream.capture = captures_.emplace_back(std::make_shared<Capture>(Capture{&stream, ++last_capture_, mode}));
}

TaskGraph Streams::end_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture;
  require(capture && capture->origin == &stream, Status::illegal_state);
  const bool is_joined = capture->graph.ends_in(stream.last_captured);
  capture->has_ended = true;
  std::erase(captures_, capture);
  for (const auto& [handle, other] : handles_) {
    if (other->capture != capture) continue;
    other->capture = nullptr;
    other->last_captured.clear();
  }
  require(!capture->is_spoilt, Status::capture_invalidated);
  require(is_joined, Status::capture_unjoined);
  return std::move(capture->graph);
}

void Streams::forbid_during_capture(std::optional<CaptureMode> own_mode) {
  for (const auto& capture : captures_) {
    const CaptureMode loosest =
        capture->thread == std::this_thread::get_id() ? CaptureMode::of_thread : CaptureMode::global;
    if (!own_mode || std::max(*own_mode, capture->mode) <= loosest)
      spoil(*capture, Status::capture_unsupported);
  }
}

}  // namespace conformance::ptx
