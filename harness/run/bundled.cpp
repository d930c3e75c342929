#include "harness/run/bundled.hpp"

#include "harness/check/implementation.hpp"
#include "harness/run/process.hpp"
#include "harness/usage_error.hpp"

namespace conformance {

namespace fs = std::filesystem;

// Relative to the program first, so that either kind of copy can be moved.
fs::path bundled(const std::string& folder) {
  const fs::path prefix = own_executable().parent_path().parent_path();
  for (const fs::path& root : {prefix / "share" / "conformance", prefix, fs::path(CONFORMANCE_SOURCE_DIR)}) {
    std::error_code unreadable;
    if (fs::exists(root / "cases" / "case.schema.json", unreadable)) return root / folder;
  }
  throw UsageError("the bundled folder " + folder + " is not found under " + prefix.string());
}

std::vector<std::string> host_command(const std::string& impl) {
  if (!is_hosted_by_python(impl)) return {own_executable().string()};
  const fs::path folder = own_executable().parent_path();
  for (const fs::path& module :
       {folder / "conformance-worker.so", folder.parent_path() / "lib/conformance/conformance-worker.so"}) {
    if (fs::exists(module)) {
      return {"python3", (bundled("python") / "host_worker.py").string(), module.string()};
    }
  }
  throw UsageError("conformance-worker.so, which Python implementations need, is not beside " +
                   own_executable().string());
}

}  // namespace conformance
