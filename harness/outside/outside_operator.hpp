// The harness's side of reference.h.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace conformance {

/// Registers the operators of libraries and Python files. Throws UsageError.
void load_outside_operators(const std::vector<std::string>& paths);
bool is_outside_operator(const std::string& id);

/// What a bundled folder holds, without the cases of operators whose names outside ones have taken.
std::vector<std::filesystem::path> bundled_cases(const std::string& folder);

}  // namespace conformance
