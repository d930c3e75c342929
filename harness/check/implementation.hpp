// The implementation under test, behind the C ABI, with the backend that it runs on.
#pragma once

#include <conformance/plugin.h>

#include <map>
#include <memory>
#include <string>

#include "device/runtime.hpp"

namespace conformance {

struct Implementation {
  std::string name;
  std::map<std::string, ConformanceOperator> operators;
  std::unique_ptr<Runtime> runtime;

  const ConformanceOperator* find(const std::string& id) const {
    const auto found = operators.find(id);
    return found == operators.end() ? nullptr : &found->second;
  }
};

/// `impl` is "builtin" or a plugin's file, and `backend` is "auto", "cuda" or "emulator". Throws UsageError.
Implementation load_implementation(const std::string& impl, const std::string& backend,
                                   bool exact_allocations = false);

}  // namespace conformance
