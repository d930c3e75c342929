#include "ptx/device/emulation.hpp"

#include <fmt/core.h>

#include <fstream>

#include "ptx/device/device.hpp"

namespace conformance::ptx::emulation {

void set_up(Device& device) {
  if (std::getenv(log) == nullptr) return;
  const auto note = [path = std::string(std::getenv(log))](Event event) {
    std::ofstream(path, std::ios::app).put(event);
  };
  const auto tell = [note, &device](const Finding& found) {
    std::fflush(stdout);
    fmt::print(stderr, "conformance-emulate: {}\n", device.describe(found));
    note(found.kind == Finding::Kind::unsupported ? cannot_judge : finding);
  };
  device.on_first_launch = [note] { note(launched); };
  device.on_failure = device.on_refusal = device.settings.report = tell;
  if (const char* seconds = std::getenv(timeout))
    device.settings.patience = std::chrono::duration<double>(std::strtod(seconds, nullptr));
  if (const char* count = std::getenv(threads)) {
    device.settings.threads = static_cast<int>(std::strtol(count, nullptr, 10));
    device.settings.finds_global_races = false;
  }
  // Any of them may be a result.
  device.allocations_are_scratch = false;
}

}  // namespace conformance::ptx::emulation
