// Reduces a failing case for as long as it fails the same check.
#pragma once

#include <functional>

#include "harness/case/case.hpp"
#include "harness/procedure/case_mode.hpp"
#include "reports/result.hpp"

namespace conformance {

struct Shrunk {
  std::filesystem::path file;  ///< Empty if no file fails in that way.
  std::string summary;
};

using CaseRunner = std::function<CaseResult(const Case&, CaseMode)>;

/// Never replaces a file in `folder`. Throws UsageError if it cannot write there.
Shrunk shrink(const Case& item, const Check& failure, std::uint64_t seed, const std::filesystem::path& folder,
              const CaseRunner& run);

}  // namespace conformance
