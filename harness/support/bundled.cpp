#include "harness/support/bundled.hpp"

#include "harness/support/process.hpp"
#include "harness/support/usage_error.hpp"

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

std::vector<std::string> python_command(const std::string& script) {
  const char* const chosen = std::getenv("CONFORMANCE_PYTHON");
  return {chosen != nullptr ? chosen : "python3", (bundled("python") / script).string()};
}

}  // namespace conformance
