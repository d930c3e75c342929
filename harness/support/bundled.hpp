// The files that come with the program, in a checkout or an installed copy.
#pragma once

#include <filesystem>
#include <string>

namespace conformance {

/// Such as "cases" or "python". Throws UsageError.
std::filesystem::path bundled(const std::string& folder);

}  // namespace conformance
