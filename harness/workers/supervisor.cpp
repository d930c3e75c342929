#include "harness/workers/supervisor.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>

#include "harness/execute/implementation.hpp"
#include "harness/procedure/blank_result.hpp"
#include "harness/support/parallel.hpp"
#include "harness/support/usage_error.hpp"
#include "reports/json_report.hpp"

namespace conformance {
namespace {

/// While one has the GPU, the others prepare cases or wait for long references. Starting one takes as long as
/// 256 small cases.
int workers_for_a_gpu(std::size_t cases) {
  return std::min({5, 1 + static_cast<int>(cases / 256), std::max(1, processor_count() / 2)});
}

}  // namespace

std::optional<RunInfo> Supervisor::start() {
  threads_ = processor_count();
  slots_.push_back({std::make_unique<WorkerHandle>(options_, threads_, 0)});
  while (!info_ && !interrupted()) wait_for_news();
  if (info_) options_.backend = info_->backend;
  return info_;
}

void Supervisor::run(const std::vector<Case>& cases, const std::vector<std::size_t>& indices,
                     const Callback& on_result) {
  cases_ = &cases;
  on_result_ = &on_result;
  queue_.assign(indices.begin(), indices.end());
  if (!info_) return;
  const bool take_turns = info_->on_gpu() && options_.takes_turns();
  const int per_gpu = take_turns ? workers_for_a_gpu(indices.size() / info_->visible_devices) : 1;
  const int jobs = options_.jobs > 0 ? options_.jobs
                   : info_->on_gpu() ? per_gpu * static_cast<int>(info_->visible_devices)
                                     : processor_count();
  slots_.resize(std::clamp<std::size_t>(indices.size(), 1, static_cast<std::size_t>(jobs)));
  const auto at_once = take_turns ? info_->visible_devices : std::ssize(slots_);
  threads_ = std::clamp(2 * processor_count() / static_cast<int>(at_once), 1, processor_count());

  const auto busy = [](const WorkerSlot& slot) { return slot.job || slot.second_attempt; };
  while (!interrupted() && (!queue_.empty() || std::ranges::any_of(slots_, busy))) {
    for (WorkerSlot& slot : slots_) dispatch(slot);
    wait_for_news();
  }
  slots_.resize(interrupted() ? 0 : 1);
}

CaseResult Supervisor::run_one(const Case& item, CaseMode mode) {
  CaseResult outcome;
  mode_ = mode;
  run({item}, {0}, [&](std::size_t, CaseResult result, auto) { outcome = std::move(result); });
  mode_ = CaseMode::in_full;
  return outcome;
}

std::optional<std::string> Supervisor::devices() const {
  return devices_.empty() ? std::nullopt : std::optional(fmt::format("{}", fmt::join(devices_, " and ")));
}

void Supervisor::dispatch(WorkerSlot& slot) {
  if (slot.job || (queue_.empty() && !slot.second_attempt)) return;
  const auto gpu = static_cast<int>((&slot - slots_.data()) % info_->visible_devices);
  if (!slot.worker) slot.worker = spares_.take(options_, threads_, gpu);
  if (!slot.ready) return;
  slot.job = std::exchange(slot.second_attempt, std::nullopt);
  if (!slot.job) {
    slot.job = Job{queue_.front(), mode_};
    queue_.pop_front();
    if (left_out) slot.job->left_out = left_out(slot.job->index);
  }
  slot.started = std::chrono::steady_clock::now();
  slot.worker->send(encode_request((*cases_)[slot.job->index], slot.job->mode, slot.job->left_out));
  const auto idle_cores = static_cast<int>((processor_count() - std::ssize(slots_)) / info_->visible_devices);
  if (!queue_.empty()) spares_.replenish(options_, threads_, gpu, idle_cores);
}

void Supervisor::wait_for_news() {
  std::vector<pollfd> awaited;
  for (const WorkerSlot& slot : slots_) {
    if (slot.worker) std::ranges::copy(slot.worker->awaited(), std::back_inserter(awaited));
  }
  poll(awaited.data(), awaited.size(), 10);
  for (WorkerSlot& slot : slots_) {
    if (slot.worker && !interrupted()) attend(slot);
  }
}

void Supervisor::attend(WorkerSlot& slot) {
  WorkerHandle& worker = *slot.worker;
  // The process itself is asked, since its helpers may keep its pipes open. It may have replied before it
  // ended.
  const bool ended = worker.process().has_ended();
  if (const std::optional<std::string> reply = worker.next_reply()) return receive(slot, *reply);
  if (ended) {
    worker.process().stop();
    return lose_worker(slot, "crash", "the process " + worker.process().describe_end());
  }
  // Creating a CUDA context may take longer than any kernel should.
  const double compile_limit = options_.compile_timeout.value_or(10 * options_.timeout);
  const double limit = !slot.ready
                           ? std::max(is_hosted_by_python(options_.impl) ? compile_limit : options_.timeout,
                                      WorkerOptions::default_timeout)
                       : worker.may_be_compiling() ? compile_limit
                                                   : options_.timeout;
  if (worker.seconds_in_call() > limit) {
    worker.process().stop();
    lose_worker(slot, "timeout", fmt::format("no answer within {} s", limit));
  }
}

void Supervisor::receive(WorkerSlot& slot, const std::string& reply) {
  const auto kind = static_cast<Reply>(reply[0]);
  const std::string_view text = std::string_view(reply).substr(std::min<std::size_t>(reply.size(), 1));
  if (kind == Reply::ready && !slot.ready) {
    slot.ready = true;
    const RunInfo own = run_info_from_json(text);
    devices_.insert(own.device);
    if (!info_) info_ = own;
    slot.worker->take_log();
    return;
  }
  if (kind == Reply::error) {
    const std::string message(text);
    if (!slot.job) throw UsageError(message);
    Job job = release(slot);
    CaseResult result = without_verdict(job, message);
    return conclude(slot, std::move(job), std::move(result), kind);
  }
  if (!slot.job) return lose_worker(slot, "crash", "the process sent a garbled reply");
  receive_result(slot, kind, text);
}

void Supervisor::receive_result(WorkerSlot& slot, Reply kind, std::string_view text) {
  Job job = release(slot);
  const bool goes_on =
      (kind == Reply::result || kind == Reply::failure) && job.mode != CaseMode::without_implementation;
  // The worker goes on with its next case while this one's result is read, unless that may end the run.
  if (goes_on && kind == Reply::result && !options_.fail_fast) dispatch(slot);
  CaseResult result;
  try {
    result = case_result_from_json(text);
    if (result.id != (*cases_)[job.index].id) throw std::runtime_error("it is about " + result.id);
  } catch (const std::runtime_error& error) {
    if (slot.job) queue_.push_front(slot.job->index);
    result = failure_of(job, "crash", fmt::format("the process sent a garbled reply: {}", error.what()));
    return conclude(slot, std::move(job), std::move(result), Reply::last_result);
  }
  if (!goes_on) return conclude(slot, std::move(job), std::move(result), kind);
  if (kind == Reply::failure && !job.first_result) job.earlier = slot.history;
  slot.history.push_back(job.index);
  finish(std::move(job), std::move(result));
}

void Supervisor::lose_worker(WorkerSlot& slot, const char* check, const std::string& what) {
  const std::string message = fmt::format("{}, {}", what, slot.worker->activity());
  if (!slot.ready) {
    throw UsageError(fmt::format("cannot start {}: {}. {}", options_.impl, message, slot.worker->take_log()));
  }
  if (!slot.job) {
    slot = {.worker = nullptr, .second_attempt = std::move(slot.second_attempt)};
    return;
  }
  Job job = release(slot);
  CaseResult result = failure_of(job, check, message);
  conclude(slot, std::move(job), std::move(result),
           slot.worker->in_call() ? Reply::last_result : Reply::unexplained);
}

Supervisor::Job Supervisor::release(WorkerSlot& slot) {
  Job job = *std::exchange(slot.job, std::nullopt);
  const std::string log = slot.worker->take_log();
  if (job.mode != CaseMode::without_implementation) job.log = log;
  job.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - slot.started).count() -
                 slot.worker->take_seconds_waited();
  return job;
}

void Supervisor::conclude(WorkerSlot& slot, Job job, CaseResult result, Reply kind) {
  const std::vector<std::size_t> history = std::exchange(slot, {}).history;
  spares_.note_loss();
  if (job.mode == CaseMode::without_implementation) {
    if (kind == Reply::unexplained) {
      result = without_verdict(job, "with no call of the implementation, " + result.checks.back().message);
    } else if (kind != Reply::error) {
      result = *job.first_result;
    }
    job.first_result.reset();
  } else if (!job.first_result) {
    job.earlier = history;
    if (kind == Reply::locate || kind == Reply::unexplained) {
      job.mode = kind == Reply::locate ? CaseMode::locating : CaseMode::without_implementation;
      job.first_result = std::move(result);
      slot.second_attempt = std::move(job);
      return;
    }
  }
  finish(std::move(job), std::move(result));
}

void Supervisor::finish(Job job, CaseResult result) {
  // A fault that does not come again was still a fault.
  if (job.first_result && result.status != Status::fail) result = std::move(*job.first_result);
  if (result.status == Status::fail || options_.verbose) result.log = std::move(job.log);
  result.seconds = job.seconds;
  (*on_result_)(job.index, std::move(result), job.earlier);
}

CaseResult Supervisor::failure_of(const Job& job, const char* check, const std::string& message) const {
  CaseResult result = blank_result((*cases_)[job.index]);
  result.status = Status::fail;
  result.checks.push_back({check, Status::fail, message});
  return result;
}

CaseResult Supervisor::without_verdict(const Job& job, const std::string& cause) {
  lost_a_verdict_ = true;
  CaseResult result = blank_result((*cases_)[job.index]);
  result.message = "the harness or a reference failed, not the implementation: " + cause;
  return result;
}

}  // namespace conformance
