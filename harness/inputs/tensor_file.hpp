// Where a tensor lies in a .npy or .safetensors file.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "harness/inputs/fill.hpp"
#include "reference/model/tensor.hpp"

namespace conformance {

inline constexpr std::size_t max_rank = 8;

struct StoredTensor {
  TensorSpec spec;
  std::string_view data;
  bool big_endian = false;
  bool column_major = false;

  /// By row-major index, whatever the stored order.
  std::uint64_t bits_at(std::int64_t index) const;
};

struct TensorFileError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

StoredTensor read_npy(std::string_view file);
/// `key` may be left out of a file with one tensor; otherwise `fallback_key` is tried.
StoredTensor read_safetensors(std::string_view file, const std::optional<std::string>& key,
                              const std::string& fallback_key);

struct FileFill {
  TensorSpec spec;
  Fill fill;
};

/// Maps the file, so that only the tiles in use take memory. Floats are rounded to `dtype` if that is given.
FileFill open_tensor_file(const std::filesystem::path& path, const std::optional<std::string>& key,
                          const std::string& fallback_key, std::optional<DType> dtype);

}  // namespace conformance
