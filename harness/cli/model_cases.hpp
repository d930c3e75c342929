// --from-model. Python reads the model, and the contracts then have the last word on each of its calls.
#pragma once

#include "harness/cli/options.hpp"

namespace conformance {

/// Says on standard error what is left out. Throws UsageError.
std::vector<Case> cases_of_model(const Options& options);

}  // namespace conformance
