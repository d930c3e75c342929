#pragma once

#include <string>
#include <string_view>

namespace conformance {

/// Rewrites what people save and nlohmann's parser refuses: UTF-16, trailing commas, and bare NaN and
/// Infinity. Every value stays on its line.
std::string to_parsable_json(std::string_view saved);

}  // namespace conformance
