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
  for (const std::size_t index : indices) queue_.push_back({index});
  if (!info_) return;
  // Processes on one GPU only take turns.
  const int jobs = options_.jobs > 0            ? options_.jobs
                   : options_.backend == "cuda" ? static_cast<int>(info_->visible_devices)
                                                : processor_count();
  seats_.resize(std::clamp<std::size_t>(indices.size(), 1, static_cast<std::size_t>(jobs)));
  threads_ = std::clamp(2 * processor_count() / static_cast<int>(seats_.size()), 1, processor_count());

  const auto busy = [](const Seat& seat) { return seat.job.has_value(); };
  while (!interrupted() && (!queue_.empty() || std::ranges::any_of(seats_, busy))) {
    for (Seat& seat : seats_) dispatch(seat);
    wait_for_news();
  }
  seats_.resize(interrupted() ? 0 : 1);
}

CaseResult Supervisor::run_one(const Case& item, Manner manner) {
  CaseResult outcome;
  manner_ = manner;
  run({item}, {0}, [&](std::size_t, CaseResult result) { outcome = std::move(result); });
  manner_ = Manner::in_full;
  return outcome;
}

std::optional<std::string> Supervisor::devices() const {
  return devices_.empty() ? std::nullopt : std::optional(fmt::format("{}", fmt::join(devices_, " and ")));
}

void Supervisor::dispatch(Seat& seat) {
  if (queue_.empty() || seat.job) return;
  const auto gpu = static_cast<int>((&seat - seats_.data()) % info_->visible_devices);
  if (!seat.worker) seat = {std::make_unique<WorkerHandle>(options_, threads_, gpu)};
  if (!seat.ready) return;
  const Job& job = seat.job.emplace(std::move(queue_.front()));
  queue_.pop_front();
  seat.started = std::chrono::steady_clock::now();
  // If the worker is gone, its channel says so next.
  send_line(seat.worker->channel(),
            encode_request((*cases_)[job.index], job.unlocated ? Manner::locating : manner_));
}

void Supervisor::wait_for_news() {
  std::vector<pollfd> channels;
  channels.reserve(seats_.size());
  for (const Seat& seat : seats_) channels.push_back({seat.worker ? seat.worker->channel() : -1, POLLIN, 0});
  poll(channels.data(), channels.size(), 20);
  for (std::size_t i = 0; i < seats_.size() && !interrupted(); ++i) {
    if (seats_[i].worker) attend(seats_[i], channels[i].revents != 0);
  }
}

void Supervisor::attend(Seat& seat, bool readable) {
  WorkerHandle& worker = *seat.worker;
  if (readable && !worker.reader().receive(worker.channel())) {
    worker.process().stop();
    return lose_worker(seat, "crash", "the process " + worker.process().describe_end());
  }
  if (const std::optional<std::string> line = worker.reader().next_line()) return receive(seat, *line);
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
  if (kind == Reply::unusable) {
    const std::string message = boost::algorithm::unhex(std::string(text));
    if (!seat.job) throw UsageError(message);
    return lose_worker(seat, "crash", message);
  }

  // The worker goes on with its next case while this one's result is read. --fail-fast must see that first.
  std::optional<Done> done = release(seat);
  if (kind == Reply::result && !options_.fail_fast) dispatch(seat);
  if (kind != Reply::result) seat = {};
  if (!done) return;
  CaseResult result;
  try {
    result = case_result_from_json(text);
  } catch (const std::runtime_error&) {
    if (seat.job) queue_.push_front(*seat.job);
    seat = {};
    result = failure_of(done->job, "crash", "the process sent a garbled reply");
  }
  if (kind == Reply::locate && !done->job.unlocated) {
    return queue_.push_front({done->job.index, std::move(result)});
  }
  finish(std::move(*done), std::move(result));
}

void Supervisor::lose_worker(Seat& seat, const char* check, const std::string& what) {
  const std::string message = fmt::format("{}, {}", what, seat.worker->activity());
  if (!seat.ready) {
    throw UsageError(fmt::format("cannot start {}: {}. {}", options_.impl, message, seat.worker->take_log()));
  }
  if (std::optional<Done> done = release(seat)) {
    CaseResult result = failure_of(done->job, check, message);
    finish(std::move(*done), std::move(result));
  }
  seat = {};
}

CaseResult Supervisor::failure_of(const Job& job, const char* check, const std::string& message) const {
  CaseResult result = blank_result((*cases_)[job.index]);
  result.status = Status::fail;
  result.checks.push_back({check, Status::fail, message});
  return result;
}

std::optional<Supervisor::Done> Supervisor::release(Seat& seat) {
  if (!seat.job) return std::nullopt;
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - seat.started;
  return Done{*std::exchange(seat.job, std::nullopt), seat.worker->take_log(), taken.count()};
}

void Supervisor::finish(Done done, CaseResult result) {
  // A fault that does not come again was still a fault.
  if (done.job.unlocated && result.status != Status::fail) result = std::move(*done.job.unlocated);
  if (result.status == Status::fail || options_.verbose) result.log = std::move(done.log);
  result.seconds = done.seconds;
  (*on_result_)(done.job.index, std::move(result));
}

}  // namespace conformance
