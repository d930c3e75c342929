#include "harness/run/supervisor.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <boost/algorithm/hex.hpp>

#include "harness/check/case_check.hpp"
#include "harness/parallel.hpp"
#include "harness/usage_error.hpp"
#include "reports/json_report.hpp"

namespace conformance {

std::optional<RunInfo> Supervisor::start() {
  threads_ = processor_count();
  seats_.push_back({std::make_unique<WorkerHandle>(options_, threads_, 0)});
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
  // Processes on one GPU only take turns.
  const int jobs = options_.jobs > 0            ? options_.jobs
                   : options_.backend == "cuda" ? static_cast<int>(info_->visible_devices)
                                                : processor_count();
  seats_.resize(std::clamp<std::size_t>(indices.size(), 1, static_cast<std::size_t>(jobs)));
  threads_ = std::clamp(2 * processor_count() / static_cast<int>(seats_.size()), 1, processor_count());

  const auto busy = [](const Seat& seat) { return seat.job || seat.second_attempt; };
  while (!interrupted() && (!queue_.empty() || std::ranges::any_of(seats_, busy))) {
    for (Seat& seat : seats_) dispatch(seat);
    wait_for_news();
  }
  seats_.resize(interrupted() ? 0 : 1);
}

CaseResult Supervisor::run_one(const Case& item, Manner manner) {
  CaseResult outcome;
  manner_ = manner;
  run({item}, {0}, [&](std::size_t, CaseResult result, auto) { outcome = std::move(result); });
  manner_ = Manner::in_full;
  return outcome;
}

std::optional<std::string> Supervisor::devices() const {
  return devices_.empty() ? std::nullopt : std::optional(fmt::format("{}", fmt::join(devices_, " and ")));
}

void Supervisor::dispatch(Seat& seat) {
  if (seat.job || (queue_.empty() && !seat.second_attempt)) return;
  const auto gpu = static_cast<int>((&seat - seats_.data()) % info_->visible_devices);
  if (!seat.worker) seat.worker = std::make_unique<WorkerHandle>(options_, threads_, gpu);
  if (!seat.ready) return;
  seat.job = std::exchange(seat.second_attempt, std::nullopt);
  if (!seat.job) {
    seat.job = Job{queue_.front(), manner_};
    queue_.pop_front();
  }
  seat.started = std::chrono::steady_clock::now();
  seat.worker->send(encode_request((*cases_)[seat.job->index], seat.job->manner));
}

void Supervisor::wait_for_news() {
  std::vector<pollfd> awaited;
  for (const Seat& seat : seats_) {
    if (seat.worker) std::ranges::copy(seat.worker->awaited(), std::back_inserter(awaited));
  }
  poll(awaited.data(), awaited.size(), 10);
  for (Seat& seat : seats_) {
    if (seat.worker && !interrupted()) attend(seat);
  }
}

void Supervisor::attend(Seat& seat) {
  WorkerHandle& worker = *seat.worker;
  // The process itself is asked, since its helpers may keep its pipes open. It may have replied before it
  // ended.
  const bool ended = worker.process().has_ended();
  if (const std::optional<std::string> line = worker.next_reply()) return receive(seat, *line);
  if (ended) {
    worker.process().stop();
    return lose_worker(seat, "crash", "the process " + worker.process().describe_end());
  }
  // Creating a CUDA context may take longer than any kernel should.
  const double compile_limit = options_.compile_timeout.value_or(10 * options_.timeout);
  const double limit = !seat.ready
                           ? std::max(is_hosted_by_python(options_.impl) ? compile_limit : options_.timeout,
                                      Options::default_timeout)
                       : worker.may_be_compiling() ? compile_limit
                                                   : options_.timeout;
  if (worker.seconds_in_call() > limit) {
    worker.process().stop();
    lose_worker(seat, "timeout", fmt::format("no answer within {} s", limit));
  }
}

void Supervisor::receive(Seat& seat, const std::string& line) {
  const auto kind = static_cast<Reply>(line[0]);
  const std::string_view text = std::string_view(line).substr(std::min<std::size_t>(line.size(), 1));
  if (kind == Reply::ready && !seat.ready) {
    seat.ready = true;
    const RunInfo own = run_info_from_json(text);
    devices_.insert(own.device);
    if (!info_) info_ = own;
    seat.worker->take_log();
    return;
  }
  if (kind == Reply::error) {
    const std::string message = boost::algorithm::unhex(std::string(text));
    if (!seat.job) throw UsageError(message);
    Job job = release(seat);
    CaseResult result = without_verdict(job, message);
    return conclude(seat, std::move(job), std::move(result), kind);
  }
  if (!seat.job) return lose_worker(seat, "crash", "the process sent a garbled reply");
  receive_result(seat, kind, text);
}

void Supervisor::receive_result(Seat& seat, Reply kind, std::string_view text) {
  Job job = release(seat);
  const bool goes_on =
      (kind == Reply::result || kind == Reply::failure) && job.manner != Manner::without_implementation;
  // The worker goes on with its next case while this one's result is read, unless that may end the run.
  if (goes_on && kind == Reply::result && !options_.fail_fast) dispatch(seat);
  CaseResult result;
  try {
    result = case_result_from_json(text);
    if (result.id != (*cases_)[job.index].id) throw std::runtime_error("it is about " + result.id);
  } catch (const std::runtime_error& error) {
    if (seat.job) queue_.push_front(seat.job->index);
    result = failure_of(job, "crash", fmt::format("the process sent a garbled reply: {}", error.what()));
    return conclude(seat, std::move(job), std::move(result), Reply::last_result);
  }
  if (!goes_on) return conclude(seat, std::move(job), std::move(result), kind);
  if (kind == Reply::failure && !job.first_result) job.earlier = seat.history;
  seat.history.push_back(job.index);
  finish(std::move(job), std::move(result));
}

void Supervisor::lose_worker(Seat& seat, const char* check, const std::string& what) {
  const std::string message = fmt::format("{}, {}", what, seat.worker->activity());
  if (!seat.ready) {
    throw UsageError(fmt::format("cannot start {}: {}. {}", options_.impl, message, seat.worker->take_log()));
  }
  if (!seat.job) {
    seat = {.worker = nullptr, .second_attempt = std::move(seat.second_attempt)};
    return;
  }
  Job job = release(seat);
  CaseResult result = failure_of(job, check, message);
  conclude(seat, std::move(job), std::move(result),
           seat.worker->in_call() ? Reply::last_result : Reply::unexplained);
}

Supervisor::Job Supervisor::release(Seat& seat) {
  Job job = *std::exchange(seat.job, std::nullopt);
  const std::string log = seat.worker->take_log();
  if (job.manner != Manner::without_implementation) job.log = log;
  job.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - seat.started).count();
  return job;
}

void Supervisor::conclude(Seat& seat, Job job, CaseResult result, Reply kind) {
  const std::vector<std::size_t> history = std::exchange(seat, {}).history;
  if (job.manner == Manner::without_implementation) {
    if (kind == Reply::unexplained) {
      result = without_verdict(job, "with no call of the implementation, " + result.checks.back().message);
    } else if (kind != Reply::error) {
      result = *job.first_result;
    }
    job.first_result.reset();
  } else if (!job.first_result) {
    job.earlier = history;
    if (kind == Reply::locate || kind == Reply::unexplained) {
      job.manner = kind == Reply::locate ? Manner::locating : Manner::without_implementation;
      job.first_result = std::move(result);
      seat.second_attempt = std::move(job);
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
