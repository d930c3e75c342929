// The one interface through which a run reaches its reports.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "reports/result.hpp"

namespace conformance {

class Printer {
 public:
  virtual ~Printer() = default;
  virtual void begin(const RunInfo& /*run*/, std::size_t /*case_count*/) {}
  /// As each case finishes, in any order.
  virtual void add(const CaseResult& /*result*/) {}
  virtual void end(const Report& report) = 0;
};

/// Causes and totals on standard output, progress on standard error.
std::unique_ptr<Printer> make_console_printer(bool verbose);

/// Writes `render(report)` to `path` at the end, whole or not at all. Throws now if that could not be done.
std::unique_ptr<Printer> make_file_printer(const std::string& kind, const std::filesystem::path& path,
                                           std::function<std::string(const Report&)> render);

/// If `path` holds a report of any kind, makes it that of an incomplete run. Any other file is left alone.
void withdraw_report(const std::filesystem::path& path);

/// Throws if anything that was printed has been lost, as on a full disk.
void finish_standard_output();

std::string to_html(const Report& report);
std::string to_junit(const Report& report);
std::string to_markdown(const Report& report);

}  // namespace conformance
