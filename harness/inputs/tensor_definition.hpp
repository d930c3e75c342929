// A tensor as a case describes it: type, shape, contents and patches.
#pragma once

#include <array>
#include <filesystem>
#include <optional>

#include "harness/inputs/fill.hpp"
#include "reference/model/tensor.hpp"

namespace conformance {

inline constexpr std::int64_t max_tensor_elements = std::int64_t{1} << 40;
/// By Memory, as a case file spells them.
inline constexpr std::array<std::string_view, 4> memory_names{"device", "host", "mapped", "none"};

struct TensorDefinition {
  struct Patch {
    std::int64_t first;
    std::int64_t count;
    Fill fill;
    std::vector<Address> addresses{};  ///< Their indices count from `first`.
  };

  std::string name;
  TensorSpec spec;
  Memory memory = Memory::device;
  /// The first covers the whole tensor, and later ones overwrite earlier ones.
  std::vector<Patch> patches;

  /// What the host writes before a step, by step.
  std::multimap<std::int64_t, Patch> edits{};
  /// Then `spec` has a leading axis of steps.
  bool per_step = false;
  /// The file that its contents come from, if any.
  std::string file{};
  /// For the nodes that read it whole.
  Shape strides{};
  /// Its bytes, if they exist already. It then has no patches.
  std::shared_ptr<const ByteSource> source{};

  /// Its bytes are made when they are read.
  Tensor generate(std::uint64_t case_key) const;
  /// `current` with the edits that come before `step`.
  Tensor edited(Tensor current, std::int64_t step, std::uint64_t case_key) const;
};

struct RandomRecipe {
  RandomFill fill;
  std::uint64_t key;
};
/// Of a generated tensor that is one random fill and nothing else.
std::optional<RandomRecipe> recipe_of(const Tensor& tensor);

DType parse_dtype(const Json& dtype);
Shape parse_shape(const Json& shape);
/// Those of a tensor, or of a node's input or output. Empty if it states none.
Shape stated_strides(const Json& object);

const std::vector<std::string>& input_keys();
/// `folder` is where relative file names start. With `known`, type and shape need not be stated.
TensorDefinition parse_tensor(const std::string& name, const Json& tensor,
                              const std::filesystem::path& folder,
                              const std::optional<TensorSpec>& known = {}, std::int64_t steps = 1);

}  // namespace conformance
