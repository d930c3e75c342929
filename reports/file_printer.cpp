#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "reports/json_report.hpp"
#include "reports/printer.hpp"
#include "reports/text.hpp"

namespace conformance {
namespace {

namespace fs = std::filesystem;

class FilePrinter final : public Printer {
 public:
  FilePrinter(std::string kind, fs::path path, std::function<std::string(const Report&)> render)
      : kind_(std::move(kind)), path_(std::move(path)), render_(std::move(render)) {
    std::error_code error;
    const fs::file_status status = fs::status(path_, error);
    if (fs::is_directory(status) || !path_.has_filename()) fail("it is a folder");
    // A pipe or a device must be written through, not replaced.
    replaces_ = !fs::exists(status) || fs::is_regular_file(status);
    if (fs::exists(status) && access(path_.c_str(), W_OK) != 0) fail(std::strerror(errno));
    if (!replaces_) return;
    target_ = fs::weakly_canonical(fs::absolute(path_), error);
    if (error) fail(error.message());
    temporary_ = target_.parent_path() / fmt::format(".conformance-{}-{}.tmp", getpid(), kind_);
    write_to(temporary_, "");
    fs::remove(temporary_, error);
  }

  void write(const Report& report) const {
    write_to(replaces_ ? temporary_ : path_, render_(report));
    if (replaces_ && std::rename(temporary_.c_str(), target_.c_str()) != 0) fail(std::strerror(errno));
  }

  void end(const Report& report) override {
    write(report);
    if (replaces_) fmt::print("{} report: {}\n", kind_, printable(target_.string()));
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    if (!temporary_.empty()) unlink(temporary_.c_str());
    throw std::runtime_error(
        fmt::format("cannot write the {} report to {}: {}", kind_, path_.string(), cause));
  }

  void write_to(const fs::path& path, std::string_view text) const {
    std::fflush(stdout);
    std::FILE* file = std::fopen(path.c_str(), "wbe");
    if (file == nullptr) fail(std::strerror(errno));
    const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size() &&
                         std::fflush(file) == 0 && (!replaces_ || text.empty() || fsync(fileno(file)) == 0);
    if (std::fclose(file) != 0 || !written) fail(std::strerror(errno));
  }

  std::string kind_;
  fs::path path_;
  std::function<std::string(const Report&)> render_;
  bool replaces_ = true;
  fs::path target_;
  fs::path temporary_;
};

}  // namespace

std::unique_ptr<Printer> make_file_printer(const std::string& kind, const fs::path& path,
                                           std::function<std::string(const Report&)> render) {
  return std::make_unique<FilePrinter>(kind, path, std::move(render));
}

void withdraw_report(const fs::path& path) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return;
  std::string start(1024, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  using Render = std::string (*)(const Report&);
  for (const auto& [mark, render] : {std::pair<const char*, Render>{",\n\"run\":{\"backend\":", to_json_text},
                                     {"<title>conformance report</title>", to_html},
                                     {"<testsuites name=\"conformance on ", to_junit},
                                     {"<!-- conformance report -->", to_markdown}}) {
    if (start.find(mark) == std::string::npos) continue;
    Report unfinished;
    unfinished.run.device = "no device";
    unfinished.run.precision = "standard";
    unfinished.run.complete = false;
    try {
      return FilePrinter("new", path, render).write(unfinished);
    } catch (const std::runtime_error&) {
      if (unlink(path.c_str()) != 0) throw;  // On a full disk it can at least be removed.
    }
  }
}

void finish_standard_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw std::runtime_error("cannot write to standard output");
  }
}

}  // namespace conformance
