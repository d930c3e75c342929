#include "harness/inputs/tensor_file.hpp"

#include <fmt/core.h>

#include <boost/interprocess/file_mapping.hpp>
#include <boost/interprocess/mapped_region.hpp>

#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

namespace ipc = boost::interprocess;

std::shared_ptr<ipc::mapped_region> map_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) throw TensorFileError(error.message());
  if (size == 0) throw TensorFileError("it is empty");
  try {
    return std::make_shared<ipc::mapped_region>(ipc::file_mapping(path.c_str(), ipc::read_only),
                                                ipc::read_only);
  } catch (const ipc::interprocess_exception& failure) {
    throw TensorFileError(failure.what());
  }
}

}  // namespace

std::uint64_t StoredTensor::bits_at(std::int64_t index) const {
  if (column_major) {
    std::int64_t stored = 0;
    for (std::size_t axis = spec.shape.size(); axis-- > 0; index /= spec.shape[axis]) {
      stored = stored * spec.shape[axis] + index % spec.shape[axis];
    }
    index = stored;
  }
  const std::size_t size = size_of(spec.dtype);
  const std::uint64_t bits =
      load_bits(reinterpret_cast<const std::byte*>(data.data()), static_cast<std::size_t>(index), size);
  return big_endian ? __builtin_bswap64(bits) >> (64 - 8 * size) : bits;
}

FileFill open_tensor_file(const std::filesystem::path& path, const std::optional<std::string>& key,
                          const std::string& fallback_key, std::optional<DType> dtype) {
  const auto region = map_file(path);
  const std::string_view file(static_cast<const char*>(region->get_address()), region->get_size());
  if (file.starts_with("version https://git-lfs")) {
    throw TensorFileError("it is a Git LFS pointer; run git lfs pull");
  }
  if (file.starts_with("PK\x03\x04")) {
    throw TensorFileError("it is a zip archive (.npz or .pt); save it as .npy or .safetensors");
  }
  const bool is_npy = file.starts_with("\x93NUMPY");
  if (is_npy && key) throw TensorFileError("a .npy file has no keys");
  const StoredTensor stored = is_npy ? read_npy(file) : read_safetensors(file, key, fallback_key);

  const DType from = stored.spec.dtype;
  const DType to = dtype.value_or(from);
  if (is_float(from) != is_float(to)) {
    throw TensorFileError(fmt::format("it holds {}, which cannot become {}", name_of(from), name_of(to)));
  }
  for (std::int64_t i = 0; !is_float(to) && from != to && i < stored.spec.size(); ++i) {
    const std::int64_t value = decode_integer(from, stored.bits_at(i));
    if (!holds_integer(to, value)) {
      throw TensorFileError(
          fmt::format("its element {} is {}, which does not fit {}", i, value, name_of(to)));
    }
  }
  return {{to, stored.spec.shape}, fill_from([region, stored, from, to](std::uint64_t, std::uint64_t index) {
            const std::uint64_t bits = stored.bits_at(static_cast<std::int64_t>(index));
            if (from == to) return bits;
            return is_float(to) ? encode_float(to, decode_float(from, bits))
                                : static_cast<std::uint64_t>(decode_integer(from, bits));
          })};
}

}  // namespace conformance
