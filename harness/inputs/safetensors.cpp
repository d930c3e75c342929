#include <fmt/core.h>

#include <utility>

#include "harness/inputs/tensor_definition.hpp"
#include "harness/inputs/tensor_file.hpp"
#include "harness/support/names.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

StoredTensor locate(const Json& entry, std::string_view data) {
  const TensorSpec spec{parse_dtype(entry.at("dtype")), parse_shape(entry.at("shape"))};
  const Json::Members& offsets = entry.at("data_offsets").as_array("data_offsets");
  if (offsets.size() != 2) entry.fail("data_offsets must have two numbers");
  const std::int64_t begin = offsets[0].value.as_integer("an offset");
  const std::int64_t end = offsets[1].value.as_integer("an offset");
  if (begin < 0 || begin > end || end > std::ssize(data)) {
    throw TensorFileError(fmt::format("it is cut short: bytes {} to {} are not within its {} bytes of data",
                                      begin, end, data.size()));
  }
  if (std::cmp_not_equal(end - begin, spec.bytes())) entry.fail("data_offsets do not match the shape");
  return {spec, data.substr(static_cast<std::size_t>(begin), spec.bytes())};
}

}  // namespace

StoredTensor read_safetensors(std::string_view file, const std::optional<std::string>& key,
                              const std::string& fallback_key) {
  constexpr std::uint64_t longest_header = 16 << 20;
  if (file.size() < 10 || file[8] != '{') {
    throw TensorFileError("it is neither a .npy nor a .safetensors file");
  }
  const std::uint64_t length = load_bits(reinterpret_cast<const std::byte*>(file.data()), 0, 8);
  if (length > file.size() - 8 || length > longest_header) {
    throw TensorFileError("its header is cut short or above 16 MiB");
  }
  try {
    const Json header = parse_json(file.substr(8, length));
    std::vector<std::string> names;
    for (const Json::Member& member : header.as_object("the header")) {
      if (member.key != "__metadata__") names.push_back(member.key);
    }
    const std::string name = key.value_or(names.size() == 1 ? names.front() : fallback_key);
    const Json* entry = header.find(name);
    if (entry == nullptr) throw TensorFileError(unknown_name("tensor", name, names));
    return locate(*entry, file.substr(8 + length));
  } catch (const InputError& error) {
    throw TensorFileError(fmt::format("in its header, {}", error.what()));
  }
}

}  // namespace conformance
