// Tells from the call stack whose kernel the driver is launching.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace conformance::cuda {

/// The path of a loaded library that holds `part`.
std::optional<std::string> loaded_library_named(std::string_view part);

/// For CUPTI's callback. False if the harness has called the driver, or if the call has come through a
/// library whose path holds `ignored`, unless that is empty.
bool is_foreign_launch(std::string_view ignored);

}  // namespace conformance::cuda
