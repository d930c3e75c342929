#pragma once

#include <string>
#include <string_view>

namespace conformance {

/// Rewrites JSON as people save it to strict JSON in UTF-8, with every value on the line where it was.
std::string to_strict_json(std::string_view text);

}  // namespace conformance
