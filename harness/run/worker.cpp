#include "harness/run/worker.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <boost/algorithm/hex.hpp>
#include <csignal>
#include <fstream>

#include "harness/check/case_check.hpp"
#include "harness/parallel.hpp"
#include "harness/run/sharding.hpp"
#include "harness/run/supervisor_link.hpp"
#include "reports/case_text.hpp"
#include "reports/json_report.hpp"

namespace conformance {
namespace {

void prepare_process() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // The references' temporaries would otherwise be unmapped and faulted in again for every tile.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

Implementation load_watched(const Options& options, Heartbeat& heartbeat) {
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

Reply kind_of(const CaseResult& result, const Session& session) {
  if (!session.faulted) return result.status == Status::fail ? Reply::failure : Reply::result;
  return session.wants_locating         ? Reply::locate
         : session.faulted_between_runs ? Reply::unexplained
                                        : Reply::last_result;
}

void serve(const Options& options, Heartbeat& heartbeat, SupervisorLink& link) {
  Session session(load_watched(options, heartbeat), {options.grade, options.seed, options.worker_threads},
                  heartbeat);
  RunInfo info;
  info.backend = session.runtime().backend();
  if (!session.implementation.version.empty()) {
    info.versions["implementation"] = session.implementation.version;
  }
  info.visible_devices = session.runtime().device_count();
  info.device = session.runtime().device_name();
  info.versions["backend"] = session.runtime().version();
  for (const auto& [id, op] : session.implementation.operators) info.operators.push_back(id);
  link.reply(Reply::ready, to_json_text(info));

  while (const std::optional<std::string> line = link.next_request()) {
    const Request request = decode_request(*line);
    const bool disconnected = request.manner == Manner::without_implementation;
    if (disconnected) disconnect(session.implementation);
    session.locating = request.manner == Manner::locating;
    session.first_run_only = request.manner == Manner::first_run_only || disconnected;
    const CaseResult result = check_case(session, request.item);
    std::fflush(stdout);
    link.reply(kind_of(result, session), to_json_text(result));
    if (session.faulted || disconnected) std::_Exit(0);
    session.memory.trim();
  }
}

}  // namespace

int serve_as_worker(const Options& options) {
  prepare_process();
  // Before any library starts CUDA, so that every one of them takes this GPU for its first.
  if (options.worker_gpu > 0) {
    setenv("CUDA_VISIBLE_DEVICES",
           nth_visible_gpu(std::getenv("CUDA_VISIBLE_DEVICES"), options.worker_gpu).c_str(), 1);
  }
  void* shared =
      mmap(nullptr, sizeof(Heartbeat), PROT_READ | PROT_WRITE, MAP_SHARED, heartbeat_descriptor, 0);
  if (shared == MAP_FAILED) return 2;
  close(heartbeat_descriptor);
  SupervisorLink link(options.worker_pipes.at(0), options.worker_pipes.at(1));
  try {
    serve(options, *static_cast<Heartbeat*>(shared), link);
    return 0;
  } catch (const InputError& error) {
    link.reply(Reply::error,
               boost::algorithm::hex(fmt::format("a case's files changed during the run: {}", error.what())));
  } catch (const std::exception& error) {
    link.reply(Reply::error, boost::algorithm::hex(std::string(error.what())));
  }
  return 2;
}

int run_sanitizer_batch(const Options& options, const std::filesystem::path& requests) {
  // All at once, since the implementation may close the file.
  std::vector<std::string> lines;
  {
    std::ifstream file(requests);
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    if (!file.eof()) return 2;
  }
  Heartbeat unwatched;
  Session session(load_implementation(options.impl, options.backend, true),
                  {options.grade, options.seed, processor_count(), true}, unwatched);
  session.first_run_only = true;
  for (const std::string& line : lines) {
    const CaseResult result = check_case(session, decode_request(line).item);
    if (result.status == Status::pass) continue;
    fmt::print("{}", describe_case(result, false));
    return 1;
  }
  std::filesystem::remove(requests);
  return 0;
}

}  // namespace conformance
