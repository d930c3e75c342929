#include "harness/workers/plugin_kernels.hpp"

#include <boost/algorithm/string/erase.hpp>
#include <boost/core/demangle.hpp>

namespace conformance {

PluginKernels::PluginKernels(const Implementation& implementation) : runtime_(*implementation.runtime) {
  if (is_bundled(implementation.name) || is_hosted_by_python(implementation.name)) return;
  try {
    symbols_ = runtime_.watch_kernels(implementation.name);
  } catch (const std::exception& error) {
    obstacle_ = error.what();
  }
}

void PluginKernels::describe(RunInfo& run) const {
  run.kernels_unseen = obstacle_;
  for (const std::string& symbol : symbols_) {
    std::string name = symbol.starts_with("_Z") ? boost::core::demangle(symbol.c_str()) : symbol;
    for (const char* noise : {"(anonymous namespace)::", "conformance::emulator_build::intrinsics::"})
      boost::erase_all(name, noise);
    run.kernels.push_back(name.substr(name.starts_with("void ") ? 5 : 0));
  }
}

std::vector<std::int64_t> PluginKernels::take_launched() {
  std::vector<std::int64_t> places;
  for (const std::string& symbol : runtime_.take_launched_kernels()) {
    if (const auto found = symbols_.find(symbol); found != symbols_.end())
      places.push_back(std::distance(symbols_.begin(), found));
  }
  return places;
}

std::vector<FileLines> take_lines(Runtime& runtime) {
  std::vector<FileLines> files;
  if (runtime.detectors() == nullptr) return files;
  for (const auto& [place, is_reached] : runtime.detectors()->take_lines()) {
    if (files.empty() || files.back().file != place.first) files.push_back({place.first});
    (is_reached ? files.back().reached : files.back().unreached).push_back(place.second);
  }
  return files;
}

}  // namespace conformance
