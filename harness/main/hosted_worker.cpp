// The harness as a module, so that a Python process can be the worker and share its memory and stream.
#include "harness/cli/command.hpp"
#include "harness/execute/implementation.hpp"
#include "harness/library/library.hpp"

#pragma GCC visibility push(default)
extern "C" {

/// For a worker of conformance-run.
int conformance_hosted_main(int argc, char** argv, conformance::HostedLoader loader) {
  conformance::set_hosted_loader(loader);
  return conformance::run_command(argc, argv);
}

/// For conformance.check. The answer lives until this thread's next request.
const char* conformance_ask(const char* request, std::size_t bytes, std::size_t* answer_bytes) {
  thread_local std::string answer;
  answer = conformance::answer_request({request, bytes});
  *answer_bytes = answer.size();
  return answer.data();
}
}
#pragma GCC visibility pop
