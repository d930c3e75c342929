// Kernels are chosen by shape, so a plugin may have some that no case reaches.
#pragma once

#include "harness/execute/implementation.hpp"
#include "reports/result.hpp"

namespace conformance {

class PluginKernels {
 public:
  /// Starts to watch them. An implementation that is not a plugin has none.
  explicit PluginKernels(const Implementation& implementation);

  void describe(RunInfo& run) const;
  /// Since it was last asked, by their places in the run's list.
  std::vector<std::int64_t> take_launched();

 private:
  Runtime& runtime_;
  std::set<std::string> symbols_;
  std::string obstacle_;
};

/// What is new since it was last asked, if the backend sees lines.
std::vector<FileLines> take_lines(Runtime& runtime);

}  // namespace conformance
