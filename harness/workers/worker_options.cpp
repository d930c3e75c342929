#include "harness/workers/worker_options.hpp"

#include "harness/execute/implementation.hpp"
#include "harness/support/bundled.hpp"
#include "harness/support/process.hpp"
#include "harness/support/usage_error.hpp"

namespace conformance {

bool WorkerOptions::takes_turns() const { return !is_hosted_by_python(impl); }

std::vector<std::string> WorkerOptions::check_flags() const {
  std::vector<std::string> flags{"--backend", backend};
  if (!architecture.empty()) flags.insert(flags.end(), {"--arch", architecture});
  if (grades.for_all) flags.insert(flags.end(), {"--precision", std::string(name_of(*grades.for_all))});
  for (const auto& [op, grade] : grades.by_operator)
    flags.insert(flags.end(), {"--precision", op + "=" + std::string(name_of(grade))});
  if (profile == Profile::bare_kernel) flags.insert(flags.end(), {"--profile", "kernel"});
  if (nondeterministic) flags.emplace_back("--nondeterministic");
  flags.insert(flags.end(), {"--seed", std::to_string(seed)});
  if (impl != "builtin") flags.insert(flags.end(), {"--impl", impl});
  for (const std::string& reference : references) flags.insert(flags.end(), {"--reference", reference});
  return flags;
}

std::vector<std::string> WorkerOptions::host_command() const {
  if (!is_hosted_by_python(impl)) return {own_executable().string()};
  const std::filesystem::path folder = own_executable().parent_path();
  for (const std::filesystem::path& module :
       {folder / "conformance-worker.so", folder.parent_path() / "lib/conformance/conformance-worker.so"}) {
    if (std::filesystem::exists(module)) {
      std::vector<std::string> command = python_command("conformance.worker");
      command.push_back(module.string());
      return command;
    }
  }
  throw UsageError("conformance-worker.so, which Python implementations need, is not beside " +
                   own_executable().string());
}

}  // namespace conformance
