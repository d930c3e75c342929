#include <fmt/format.h>

#include <charconv>
#include <utility>

#include "harness/inputs/tensor_file.hpp"
#include "harness/support/names.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// What follows a key in the header, which is a Python dict.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) throw TensorFileError(fmt::format("its header has no {}", key));
  return without_leading(header.substr(at + key.size()), "'\": ");
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(')) throw TensorFileError("its shape is not a tuple");
  Shape shape;
  for (text = without_leading(text, "( "); !text.starts_with(')');) {
    std::int64_t extent = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), extent);
    if (error != std::errc() || extent < 0 || shape.size() == max_rank) {
      throw TensorFileError(fmt::format("its shape is not a tuple of at most {} extents", max_rank));
    }
    shape.push_back(extent);
    text = without_leading(text.substr(static_cast<std::size_t>(end - text.data())), "L, ");
  }
  return shape;
}

DType parse_type(std::string_view description) {
  const auto* const found =
      std::ranges::find(all_dtypes, without_leading(description, "<>|="), &DTypeInfo::in_numpy);
  if (found == all_dtypes.end()) {
    throw TensorFileError(fmt::format("its element type {} is none of {}", abbreviated(description),
                                      fmt::join(dtype_names(), ", ")));
  }
  return found->dtype;
}

}  // namespace

StoredTensor read_npy(std::string_view file) {
  if (file.size() < 12 || !file.starts_with("\x93NUMPY")) throw TensorFileError("it is not a .npy file");
  const int version = static_cast<unsigned char>(file[6]);
  if (version < 1 || version > 3) {
    throw TensorFileError(fmt::format(".npy version {} is not supported", version));
  }
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  const std::size_t length = load_bits(reinterpret_cast<const std::byte*>(file.data() + 8), 0, length_bytes);
  file.remove_prefix(8 + length_bytes);
  if (length > file.size()) throw TensorFileError("it ends inside its header");

  const std::string_view header = file.substr(0, length);
  std::string_view description = value_of(header, "descr");
  description = description.substr(0, description.find_first_of("'\""));
  const TensorSpec spec{parse_type(description), parse_shape(value_of(header, "shape"))};
  const std::string_view data = file.substr(length);
  if (std::cmp_greater(spec.size(), data.size() / size_of(spec.dtype))) {
    throw TensorFileError(
        fmt::format("it is cut short: {} bytes of data cannot hold {}", data.size(), to_text(spec.shape)));
  }
  return {spec, data, description.starts_with('>'), value_of(header, "fortran_order").starts_with("True")};
}

}  // namespace conformance
