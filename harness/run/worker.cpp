#include "harness/run/worker.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <boost/algorithm/hex.hpp>
#include <csignal>
#include <fstream>

#include "harness/check/case_check.hpp"
#include "harness/run/protocol.hpp"
#include "harness/run/sharding.hpp"
#include "reports/json_report.hpp"

namespace conformance {
namespace {

void prepare_process() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  fcntl(channel_descriptor, F_SETFD, FD_CLOEXEC);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // The references' temporaries would otherwise be unmapped and faulted in again for every tile.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

void reply(Reply kind, const std::string& text) {
  send_line(channel_descriptor, static_cast<char>(kind) + text);
}

Implementation load_watched(const Options& options, Heartbeat& heartbeat) {
  const InImplementation inside(heartbeat, "loading");
  return load_implementation(options.impl, options.backend);
}

void serve(const Options& options, Heartbeat& heartbeat) {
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
  reply(Reply::ready, to_json_text(info));

  LineReader reader;
  while (reader.receive(channel_descriptor)) {
    while (const std::optional<std::string> line = reader.next_line()) {
      const Request request = decode_request(*line);
      session.locating = request.manner == Manner::locating;
      session.first_run_only = request.manner == Manner::first_run_only;
      const CaseResult result = check_case(session, request.item);
      std::fflush(stdout);
      reply(!session.faulted         ? Reply::result
            : session.wants_locating ? Reply::locate
                                     : Reply::last_result,
            to_json_text(result));
      if (session.faulted) std::_Exit(0);
      session.memory.trim();
    }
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
  try {
    serve(options, *static_cast<Heartbeat*>(shared));
    return 0;
  } catch (const InputError& error) {
    reply(Reply::unusable,
          boost::algorithm::hex(fmt::format("a case's files changed during the run: {}", error.what())));
  } catch (const std::exception& error) {
    reply(Reply::unusable, boost::algorithm::hex(std::string(error.what())));
  }
  return 2;
}

int run_sanitizer_batch(const Options& options, const std::filesystem::path& requests) {
  Heartbeat unwatched;
  Session session(load_implementation(options.impl, options.backend, true),
                  {options.grade, options.seed, 1, true}, unwatched);
  std::ifstream file(requests);
  for (std::string line; std::getline(file, line);) {
    const CaseResult result = check_case(session, decode_request(line).item);
    if (result.status == Status::skip) fmt::print("not run: {}\n", result.message);
    if (result.status == Status::skip || session.faulted) return 1;
  }
  return file.eof() ? 0 : 2;
}

}  // namespace conformance
