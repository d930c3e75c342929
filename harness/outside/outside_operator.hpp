// The harness's side of reference.h.
#pragma once

#include <string>

namespace conformance {

/// Registers the operators of a library. Throws UsageError.
void load_outside_operators(const std::string& path);
bool is_outside_operator(const std::string& id);

}  // namespace conformance
