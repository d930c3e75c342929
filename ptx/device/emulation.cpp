#include "ptx/device/emulation.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <set>

#include "device/interpreted/emulation_log.hpp"
#include "ptx/device/device.hpp"
#include "ptx/device/line_news.hpp"

namespace conformance::ptx::emulation {
namespace {

using emulation_log::Record;

class Log {
 public:
  explicit Log(std::string path) : path_(std::move(path)) {}

  void add(Record record) {
    const char* const test = std::getenv(emulation_log::test);
    record.test = test != nullptr ? test : "";
    if (std::exchange(test_, record.test) != record.test) {
      told_.clear();
      has_left_out_ = false;
    }
    // What a library or a faulting kernel has not computed would be blamed on whatever reads it.
    if (has_left_out_ && (record.name.starts_with("unwritten/") ||
                          (Device::instance().forgives_faults && record.name.starts_with("runtime/"))))
      return;
    has_left_out_ |= record.kind == Record::left_out || record.kind == Record::fault;
    const bool is_new = told_.insert(record.name).second;
    // pytest shows it as the test's failure.
    if (record.kind != Record::launch && record.kind != Record::lines && is_new && record.test.empty()) {
      std::fflush(stdout);
      fmt::print(stderr, "conformance-emulate: {}\n", record.message);
    }
    if (record.kind == Record::launch && !is_new) return;
    // Opened each time, since a program may close whatever it has inherited.
    const int file = open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    const std::string bytes = record.encoded();
    if (write(file, bytes.data(), bytes.size()) != std::ssize(bytes)) {
      std::perror("conformance-emulate: this process cannot tell what it finds");
      _exit(2);
    }
    close(file);
  }

  void add(const Device& device, const Finding& finding, Record::Kind kind, std::uint64_t count) {
    const std::string message = device.describe(finding);
    if (finding.kind == Finding::Kind::unsupported) return add({Record::left_out, message, message});
    add({kind, fmt::format("{}/{}", check_for(finding.kind), fmt::join(finding.lines, "+")), message, count});
  }

  void note_launch(const Kernel& kernel) {
    add({Record::launch, kernel.name});
    launched_.insert(&kernel);
  }

  void add_lines() {
    LinesReached news;
    for (const Kernel* const kernel : std::exchange(launched_, {})) lines_.add(*kernel, news);
    std::map<std::string, std::string> by_file;
    for (const auto& [place, is_reached] : news)
      by_file[place.first] += fmt::format("{} ", is_reached ? place.second : -place.second);
    for (const auto& [file, numbers] : by_file) add({Record::lines, file, numbers});
  }

 private:
  LineNews lines_;
  std::set<const Kernel*> launched_;
  std::string path_, test_;
  std::set<std::string> told_;
  bool has_left_out_ = false;
};

Log* log = nullptr;

}  // namespace

void note_left_out(const std::string& what) {
  if (log != nullptr) log->add({Record::left_out, what, what});
}

void set_up(Device& device) {
  if (std::getenv(emulation_log::file) == nullptr) return;
  log = new Log(std::getenv(emulation_log::file));
  device.watch_host();
  device.on_launch = [](const Kernel& kernel) { log->note_launch(kernel); };
  device.on_return = [&device] {
    log->add_lines();
    for (const auto& [finding, count] : device.findings.take())
      log->add(device, finding, Record::finding, count);
  };
  device.on_refusal = [&device](const Finding& finding) { log->add(device, finding, Record::finding, 1); };
  device.on_failure = [&device](Finding finding) {
    device.on_return();
    if (finding.lines.empty() && device.origin() != nullptr)
      finding.lines = {device.origin()->describe().line};
    log->add(device, finding, Record::fault, 1);
  };
  if (const char* seconds = std::getenv(emulation_log::timeout))
    device.settings.patience = std::chrono::duration<double>(std::strtod(seconds, nullptr));
  if (const char* count = std::getenv(emulation_log::threads))
    device.settings.threads = static_cast<int>(std::strtol(count, nullptr, 10));
  device.settings.finds_global_races = std::getenv(emulation_log::fast) == nullptr;
}

}  // namespace conformance::ptx::emulation
