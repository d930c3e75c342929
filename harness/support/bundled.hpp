// The files that come with the program, in a checkout or an installed copy.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace conformance {

/// Such as "cases" or "python". Throws UsageError.
std::filesystem::path bundled(const std::string& folder);

/// Runs a module of the Python package, with $CONFORMANCE_PYTHON or else the python3 on the path.
std::vector<std::string> python_command(const std::string& module);

}  // namespace conformance
