// Which lines of the launched kernels' sources have run.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace conformance {

struct FileLines {
  std::string file;
  /// Both ascend, and hold only lines that have code.
  std::vector<std::int64_t> reached{}, unreached{};

  /// Such as "12-15, 40". A range goes over lines that have no code.
  std::string unreached_ranges() const;
};

/// A line is reached if it is in either. `lines` stays in the order of its files.
void add_lines(std::vector<FileLines>& lines, const std::vector<FileLines>& more);

}  // namespace conformance
