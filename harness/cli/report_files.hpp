// The report files of a run.
#pragma once

#include "harness/cli/options.hpp"
#include "reports/printer.hpp"

namespace conformance {

/// Marks older reports at the run's paths as incomplete, so that none outlives a run that ends early.
void withdraw_older_reports(const Options& options);

/// `cases` are all that were loaded. Throws if a report could not be written, or would replace an input.
std::vector<std::unique_ptr<Printer>> make_printers(const Options& options, const std::vector<Case>& cases);

}  // namespace conformance
