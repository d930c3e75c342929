// Finds and loads the PTX interpreter's libraries, which lie in a folder of their own.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace conformance {

/// In the environment: the GPU that the interpreter is to pose as, which is one of these.
inline constexpr const char* architecture_variable = "CONFORMANCE_ARCH";
inline std::vector<std::string> architecture_names() { return {"sm_80", "sm_86", "sm_89", "sm_90"}; }
/// For this process and those that it starts. An empty name leaves it to the code.
void choose_architecture(const std::string& name);

/// The files that take the place of CUDA's runtime. Throws std::runtime_error if they cannot be used here.
std::vector<std::filesystem::path> stand_in_runtimes();
/// Throws std::runtime_error.
void* interpreter_symbol(const std::string& file, const char* name);

}  // namespace conformance
