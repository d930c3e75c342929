// A tensor as a case describes it: type, shape, contents and patches.
#pragma once

#include <filesystem>
#include <optional>

#include "harness/case/fill.hpp"
#include "reference/tensor.hpp"

namespace conformance {

inline constexpr std::int64_t max_tensor_elements = std::int64_t{1} << 40;

struct TensorDefinition {
  struct Patch {
    std::int64_t first;
    std::int64_t count;
    Fill fill;
  };

  std::string name;
  TensorSpec spec;
  Memory memory = Memory::device;
  /// The first covers the whole tensor, and later ones overwrite earlier ones.
  std::vector<Patch> patches;

  /// Its bytes are made when they are read.
  Tensor generate(std::uint64_t case_key) const;
};

DType parse_dtype(const Json& dtype);
Shape parse_shape(const Json& shape);

const std::vector<std::string>& input_keys();
/// `folder` is where relative file names start. With `known`, type and shape need not be stated.
TensorDefinition parse_tensor(const std::string& name, const Json& tensor,
                              const std::filesystem::path& folder,
                              const std::optional<TensorSpec>& known = {});

}  // namespace conformance
