// Where the variables, functions and constants of one kernel lie.
#pragma once

#include <span>

#include "ptx/machine/kernel.hpp"

namespace conformance::ptx {

/// Empty if the module has no body for it.
std::optional<std::uint64_t> function_address(const Module& module, std::string_view name);

class Symbols {
 public:
  /// `addresses` has one for each global or constant variable, at its place among the module's.
  Symbols(Kernel& kernel, std::span<const std::uint64_t> addresses)
      : kernel_(kernel), addresses_(addresses) {}

  Kernel& kernel() const { return kernel_; }
  Slot constant(std::uint64_t bits, Slot::Width width);
  /// Places the function's parameters and local variables.
  Routine& lay_out(const Function& function);
  /// Places the shared arrays that these use.
  void lay_out_shared(std::span<const Function* const> functions);
  /// In the variable's own space. A local one's is from the start of its function's stack.
  std::uint64_t address_of(std::uint32_t variable);
  Extent extent_of(std::uint32_t variable) const { return extents_.at(variable); }

 private:
  Kernel& kernel_;
  std::span<const std::uint64_t> addresses_;
  std::map<std::uint32_t, Extent> extents_;
  /// By variable: its place among the kernel's shared arrays.
  std::map<std::uint32_t, std::size_t> shared_arrays_;
  std::map<std::pair<Slot::Width, std::uint64_t>, Slot> constants_;
  std::uint32_t constant_bytes_ = 0;
};

}  // namespace conformance::ptx
