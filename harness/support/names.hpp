// Names as people type them, and what to say when one is wrong.
#pragma once

#include <conformance/dtype.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace conformance {

std::string lower_case(std::string_view text);
bool is_python_file(std::string_view path);
/// Cut short enough for a message.
std::string abbreviated(std::string_view text);

/// `unknown KIND: "name"; did you mean "nearest"?`, with the other valid names if they are few.
std::string unknown_name(std::string_view kind, std::string_view name, const std::vector<std::string>& valid);

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

/// Takes fp16, half, bf16, FLOAT32, torch.float16 and the like.
std::optional<DType> dtype_named(std::string_view name);
std::vector<std::string> dtype_names();

}  // namespace conformance
