// Finds and loads the PTX interpreter's libraries, which lie in a folder of their own.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace conformance {

/// The files that take the place of CUDA's runtime. Throws std::runtime_error if they cannot be used here.
std::vector<std::filesystem::path> stand_in_runtimes();
/// Throws std::runtime_error.
void* interpreter_symbol(const std::string& file, const char* name);

}  // namespace conformance
