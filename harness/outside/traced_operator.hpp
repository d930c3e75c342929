// Operators whose references are PyTorch functions.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "reference/model/operator.hpp"

namespace conformance {

/// Those of a Python file, once the tracer has been started. Throws UsageError.
std::vector<std::unique_ptr<const Operator>> traced_operators(const std::string& path);

}  // namespace conformance
