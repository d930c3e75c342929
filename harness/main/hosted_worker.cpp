// conformance-run as a module, so that a Python process can be the worker and share its memory and stream.
#include "harness/cli/command.hpp"
#include "harness/execute/implementation.hpp"

extern "C" __attribute__((visibility("default"))) int conformance_hosted_main(
    int argc, char** argv, conformance::HostedLoader loader) {
  conformance::set_hosted_loader(loader);
  return conformance::run_command(argc, argv);
}
