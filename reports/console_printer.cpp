#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "reports/case_text.hpp"
#include "reports/printer.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

class ConsolePrinter final : public Printer {
 public:
  explicit ConsolePrinter(bool verbose) : verbose_(verbose) {}

  void begin(const RunInfo& run, std::size_t case_count) override {
    total_ = case_count;
    print(fmt::format("{} {} of {} on {} [{}], precision {}, seed {}\n", case_count,
                      case_count == 1 ? "case" : "cases",
                      printable(run.impl + (run.versions.contains("implementation")
                                                ? " (" + run.versions.at("implementation") + ")"
                                                : "")),
                      run.device, run.backend, run.precision, run.seed));
  }

  void add(const CaseResult& result) override {
    ++done_;
    const bool failed = result.status == Status::fail || result.status == Status::xpass;
    if (failed) ++failed_;
    // Failures wait for the end, where they are told by cause.
    if (verbose_ || result.status == Status::xpass) print(describe_case(result, verbose_));
    show_progress(result.id);
  }

  void end(const Report& report) override { print(describe_run(report)); }

 private:
  using Clock = std::chrono::steady_clock;

  void print(const std::string& text) {
    if (progress_shown_) std::fputs("\r\x1b[K", stderr);
    progress_shown_ = false;
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);
  }

  // A terminal gets one line that changes, and a log a new line now and then.
  void show_progress(const std::string& id) {
    if (Clock::now() - last_progress_ < std::chrono::milliseconds(terminal_ ? 80 : 10'000)) return;
    last_progress_ = Clock::now();
    std::string line = fmt::format("[{}/{}] {} failed  {}", done_, total_, failed_, printable(id));
    if (winsize size{}; terminal_ && ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
      line.resize(std::min<std::size_t>(line.size(), size.ws_col - 1U));
    }
    std::fputs((terminal_ ? "\r" + line + "\x1b[K" : line + "\n").c_str(), stderr);
    progress_shown_ = terminal_;
  }

  bool verbose_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  bool progress_shown_ = false;
  Clock::time_point last_progress_ = Clock::now();
  std::size_t total_ = 0;
  std::size_t done_ = 0;
  std::size_t failed_ = 0;
};

}  // namespace

std::unique_ptr<Printer> make_console_printer(bool verbose) {
  return std::make_unique<ConsolePrinter>(verbose);
}

}  // namespace conformance
