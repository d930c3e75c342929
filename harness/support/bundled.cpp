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

std::vector<std::string> python_command(const std::string& module) {
  const char* const chosen = std::getenv("CONFORMANCE_PYTHON");
  // The package's folder takes the place of the working one, whose files could shadow a library.
  const char* const start =
      "import sys; sys.path[0] = sys.argv.pop(1); import runpy; runpy.run_module(sys.argv.pop(1), "
      "run_name='__main__')";
  return {chosen != nullptr ? chosen : "python3", "-c", start, bundled("python").string(), module};
}

}  // namespace conformance
