// Finds and loads case files.
#pragma once

#include <filesystem>
#include <vector>

#include "harness/case/case.hpp"
#include "harness/support/usage_error.hpp"

namespace conformance {

inline constexpr std::size_t max_case_file_bytes = std::size_t{16} << 20;

/// These throw UsageError, naming file, line and cause.
std::vector<Case> load_case_text(std::string_view text, const std::filesystem::path& file,
                                 const Overrides& overrides = {});

/// A folder, or a .json or .jsonc file, but for hidden ones and *.schema.json.
bool may_hold_cases(const std::filesystem::directory_entry& entry);

/// A folder gives every case file below it, in name order.
std::vector<Case> load_cases(const std::vector<std::filesystem::path>& paths,
                             const Overrides& overrides = {});

std::vector<std::string> ids_of(const std::vector<Case>& cases);

/// Of a case file, or another of its kind. Throws UsageError.
std::string read_text(const std::filesystem::path& file);

}  // namespace conformance
