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

Streams::Streams(std::function<void(const Step&)> run) : run_(std::move(run)), legacy_(&create(false)) {
  handles_[nullptr] = handles_[reinterpret_cast<void*>(1)] = legacy_;
  handles_[reinterpret_cast<void*>(2)] = &create(true);
}

Stream& Streams::create(bool is_blocking) {
  Stream* const stream =
      all_.emplace_back(std::make_unique<Stream>(Stream{.is_blocking = is_blocking})).get();
  return *(handles_[stream] = stream);
}

Stream& Streams::find(const void* handle) {
  require(handles_.contains(handle), Status::invalid_handle);
  return *handles_.at(handle);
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

void Streams::submit(Stream& stream, Work work) {
  if (stream.capture) {
    require(!stream.capture->is_spoilt, Status::capture_invalidated);
    stream.last_captured = {stream.capture->steps.emplace_back(
        std::make_shared<Step>(Step{std::move(work), &stream, stream.last_captured}))};
    return;
  }
  const auto step = std::make_shared<Step>(Step{std::move(work), &stream, predecessors(stream)});
  if (stream.is_held || !step->after.empty()) {
    stream.last = {pending_.emplace_back(step)};
  } else {
    run_(*step);
  }
}

void Streams::record(Event& event, Stream& stream) {
  const auto time = std::make_shared<std::chrono::steady_clock::time_point>();
  if (!stream.capture) submit(stream, [time](const Stream&) { *time = std::chrono::steady_clock::now(); });
  event = {stream.capture ? stream.last_captured : stream.last, stream.capture, time};
}

void Streams::make_wait(Stream& stream, const Event& event) {
  if (!event.capture || event.capture->has_ended) {
    if (stream.capture && !event.capture && event.time) spoil(*stream.capture, Status::capture_isolation);
    if (!event.capture) append(stream.last, event.after);
    return;
  }
  if (&stream == legacy_) spoil(*event.capture, Status::capture_implicit);
  if (stream.capture && stream.capture != event.capture) spoil(*stream.capture, Status::capture_isolation);
  stream.capture = event.capture;
  append(stream.last_captured, event.after);
}

void Streams::finish(const Steps& steps) {
  mark_needed(steps, pending_);
  const auto later = std::stable_partition(pending_.begin(), pending_.end(),
                                           [](const auto& step) { return step->is_needed; });
  const Steps now(pending_.begin(), later);
  pending_.erase(pending_.begin(), later);
  for (const auto& step : now) {
    step->stream->was_awaited = true;
    run_(*step);
    *step = {nullptr, nullptr, {}, true};
  }
}

void Streams::finish(Stream& stream) {
  if (stream.capture) spoil(*stream.capture, Status::capture_unsupported);
  stream.was_awaited = true;
  finish(predecessors(stream));
}

void Streams::finish_all() {
  for (const auto& [handle, stream] : handles_) {
    if (stream->is_held && !stream->capture) finish(*stream);
  }
  finish(Steps(pending_));
}

void Streams::begin_capture(Stream& stream, bool is_relaxed) {
  require(&stream != legacy_, Status::capture_unsupported);
  require(!stream.capture, Status::illegal_state);
  stream.capture =
      captures_.emplace_back(std::make_shared<Capture>(Capture{&stream, ++last_capture_, is_relaxed}));
}

std::vector<Work> Streams::end_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture;
  require(capture && capture->origin == &stream, Status::illegal_state);
  mark_needed(stream.last_captured, capture->steps);
  capture->has_ended = true;
  std::erase(captures_, capture);
  for (const auto& [handle, other] : handles_) {
    if (other->capture != capture) continue;
    other->capture = nullptr;
    other->last_captured.clear();
  }
  require(!capture->is_spoilt, Status::capture_invalidated);
  std::vector<Work> graph;
  for (const auto& step : capture->steps) {
    require(step->is_needed, Status::capture_unjoined);
    graph.push_back(std::move(step->work));
    step->after.clear();
  }
  return graph;
}

void Streams::forbid_during_capture(bool only_unless_relaxed) {
  for (const auto& capture : captures_) {
    if (!only_unless_relaxed || !capture->is_relaxed) spoil(*capture, Status::capture_unsupported);
  }
}

}  // namespace conformance::ptx
