// The code of one source file, or of several that were linked: fatbins, or PTX itself. It is read when it is
// first needed.
#pragma once

#include <array>

#include "ptx/device/heap.hpp"
#include "ptx/machine/kernel.hpp"

namespace conformance::ptx {

class Program {
 public:
  /// A fatbin, or the wrapper that nvcc puts around one, must stay where it is. Text is copied.
  Program(const void* image, Heap& heap);

  /// Such as 80. Zero if it has no PTX, or is text that has yet to be read.
  int architecture() const { return architecture_; }
  /// Whether nvcc has built it for a target such as sm_90a.
  bool is_built_for_one_gpu() const { return is_built_for_one_gpu_; }
  /// Why it has no PTX.
  const std::string& obstacle() const { return obstacle_; }
  /// All of these throw ReadError.
  const Module& module();
  const Kernel& kernel(const std::string& symbol, Rounding rounding);
  /// Null if it has no such global or constant variable.
  Area* variable(const std::string& symbol);

  /// Gives them their first values again.
  void reset_variables();

  /// By symbol and rounding: those that have been asked for.
  const auto& kernels() const { return kernels_; }

 private:
  void choose_ptx(const std::vector<const void*>& fatbins);
  void place_variables();

  Heap& heap_;
  int architecture_ = 0;
  std::string obstacle_;
  /// Several if they were compiled separately.
  std::vector<std::function<std::string()>> texts_;
  bool lacks_some_ptx_ = false, is_built_for_one_gpu_ = false;
  std::optional<Module> module_;
  std::vector<std::uint64_t> addresses_;
  std::map<std::string, Area*> variables_;
  std::map<std::pair<std::string, Rounding>, std::unique_ptr<Kernel>> kernels_;
};

}  // namespace conformance::ptx
