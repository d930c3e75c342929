// Which source lines the kernels have reached, each told once.
#pragma once

#include "device/runtime/detectors.hpp"
#include "ptx/machine/kernel.hpp"

namespace conformance::ptx {

class LineNews {
 public:
  /// Adds those of a kernel that are new, or newly reached.
  void add(const Kernel& kernel, LinesReached& news);

 private:
  /// How many stretches of each had been entered when its lines were last given.
  std::map<const Kernel*, std::ptrdiff_t> entered_;
  LinesReached given_;
};

}  // namespace conformance::ptx
