#include "harness/workers/worker.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "harness/check/table.hpp"
#include "harness/execute/features.hpp"
#include "harness/procedure/blank_result.hpp"
#include "harness/procedure/case_procedure.hpp"
#include "harness/support/parallel.hpp"
#include "harness/support/process.hpp"
#include "harness/workers/plugin_kernels.hpp"
#include "harness/workers/sharding.hpp"
#include "harness/workers/supervisor_link.hpp"
#include "reports/case_text.hpp"
#include "reports/json_report.hpp"

namespace conformance {
namespace {

Implementation load_watched(const WorkerOptions& options, Heartbeat& heartbeat) {
  const InImplementation inside(heartbeat, "loading");
  return load_implementation(options.impl, options.backend);
}

void disconnect(Implementation& implementation) {
  implementation.programs.reset();
  for (auto& [id, op] : implementation.operators) {
    op.run = [](const ConformanceCall*) -> std::int32_t { return CONFORMANCE_OK; };
    op.workspace_bytes = nullptr;
  }
}

Reply kind_of(const CaseOutcome& outcome) {
  switch (outcome.aftermath) {
    case Aftermath::usable:
      return outcome.result.status == Status::fail ? Reply::failure : Reply::result;
    case Aftermath::faulted_somewhere:
      return Reply::locate;
    case Aftermath::faulted_between_runs:
      return Reply::unexplained;
    default:
      return Reply::last_result;
  }
}

CaseOutcome answer(WorkerResources& worker, const Request& request, const WorkerOptions& options) {
  CaseOutcome outcome{blank_result(request.item)};
  if (request.left_out != every_check) {
    outcome =
        check_case(worker, request.item,
                   {options.grades, options.seed, request.mode, options.profile, options.nondeterministic},
                   all_checks({request.left_out}));
    if (request.left_out.empty() || outcome.result.status != Status::pass) return outcome;
  }
  outcome.result.status = Status::skip;
  outcome.result.message =
      fmt::format("{} was left out, since cases of {} like this one keep ending the worker", request.left_out,
                  request.item.op);
  return outcome;
}

void serve(const WorkerOptions& options, int threads, const GpuTurn& turn, Heartbeat& heartbeat,
           SupervisorLink& link) {
  WorkerResources worker(load_watched(options, heartbeat), threads, heartbeat);
  if (worker.backend().is_gpu() && options.takes_turns()) worker.turn = turn;
  // Before the supervisor's own limit, since only the interpreter can say where a kernel is stuck.
  if (Detectors* const detectors = worker.runtime().detectors())
    detectors->set_limits(threads, std::chrono::duration<double>(0.8 * options.timeout));
  PluginKernels kernels(worker.implementation);
  RunInfo info = describe_worker(worker, options.grades);
  kernels.describe(info);
  link.reply(Reply::ready, to_json_text(info));
  while (const std::optional<std::string> message = link.next_request()) {
    const Request request = decode_request(*message);
    const bool disconnected = request.mode == CaseMode::without_implementation;
    if (disconnected) disconnect(worker.implementation);
    CaseOutcome outcome = answer(worker, request, options);
    outcome.result.launched = kernels.take_launched();
    outcome.result.new_lines = take_lines(worker.runtime());
    const bool goes_on = outcome.aftermath == Aftermath::usable && !disconnected;
    if (goes_on) worker.memory.trim();
    worker.turn.give_up();
    heartbeat.seconds_waited = std::chrono::duration<double>(worker.turn.take_time_waited()).count();
    std::fflush(stdout);
    link.reply(kind_of(outcome), to_json_text(outcome.result));
    if (!goes_on) std::_Exit(0);
  }
}

}  // namespace

void prepare_worker_process() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // The references' temporaries would otherwise be unmapped and faulted in again for every tile.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

RunInfo describe_worker(const WorkerResources& worker, const GradeChoice& grades) {
  RunInfo info;
  info.backend = worker.backend().name;
  const bool is_emulated = worker.backend().has_streams() || worker.runtime().detectors() != nullptr;
  info.hardware = worker.backend().is_gpu() ? "gpu" : is_emulated ? "emulated" : "cpu";
  if (!worker.implementation.version.empty()) info.versions["implementation"] = worker.implementation.version;
  info.visible_devices = worker.runtime().device_count();
  info.device = worker.runtime().device_name();
  info.versions["backend"] = worker.runtime().version();
  for (const auto& [id, op] : worker.implementation.operators) {
    info.operators.push_back(id);
    for (const std::string& feature : declared_features(op)) {
      if (find_operator(id)->signature().features().contains(feature)) info.features[id].push_back(feature);
    }
    if (grades.of(op) != grades.usual()) info.precisions[id] = name_of(grades.of(op));
  }
  return info;
}

int serve_as_worker(const WorkerOptions& options, const WorkerRole& role) {
  prepare_worker_process();
  // Before any library starts CUDA, so that every one of them takes this GPU for its first.
  if (role.gpu > 0) {
    setenv("CUDA_VISIBLE_DEVICES", nth_visible_gpu(std::getenv("CUDA_VISIBLE_DEVICES"), role.gpu).c_str(), 1);
  }
  void* shared =
      mmap(nullptr, sizeof(Heartbeat), PROT_READ | PROT_WRITE, MAP_SHARED, heartbeat_descriptor, 0);
  if (shared == MAP_FAILED) return 2;
  close(heartbeat_descriptor);
  SupervisorLink link(role.pipes.at(0), role.pipes.at(1));
  try {
    GpuTurn turn;
    turn.join(turns_descriptor, role.gpu);
    close(turns_descriptor);
    serve(options, role.threads, turn, *static_cast<Heartbeat*>(shared), link);
    return 0;
  } catch (const InputError& error) {
    link.reply(Reply::error, fmt::format("a case's files changed during the run: {}", error.what()));
  } catch (const std::exception& error) {
    link.reply(Reply::error, error.what());
  }
  return 2;
}

int run_sanitizer_batch(const WorkerOptions& options, const std::filesystem::path& requests) {
  // All at once, since the implementation may close the file.
  std::vector<std::string> messages;
  {
    const Descriptor file(open(requests.c_str(), O_RDONLY | O_CLOEXEC));
    MessageReader reader;
    while (std::optional<std::string> message = reader.next(file.get()))
      messages.push_back(std::move(*message));
    if (std::cmp_not_equal(lseek(file.get(), 0, SEEK_CUR), std::filesystem::file_size(requests))) return 2;
  }
  Heartbeat unwatched;
  WorkerResources worker(load_implementation(options.impl, options.backend, true), processor_count(),
                         unwatched);
  const CaseSettings settings{options.grades, options.seed, CaseMode::first_run_only, options.profile};
  for (const std::string& message : messages) {
    const CaseResult result = check_case(worker, decode_request(message).item, settings, all_checks()).result;
    if (result.status == Status::pass) continue;
    fmt::print("{}", describe_case(result, false));
    return 1;
  }
  std::filesystem::remove(requests);
  return 0;
}

}  // namespace conformance
