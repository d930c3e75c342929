// The files that come with the program, in a checkout or an installed copy.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace conformance {

/// Such as "cases" or "python". Throws UsageError.
std::filesystem::path bundled(const std::string& folder);

/// Starts a process that can load that implementation and takes conformance-run's flags.
std::vector<std::string> host_command(const std::string& impl);

}  // namespace conformance
