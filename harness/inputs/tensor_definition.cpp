#include "harness/inputs/tensor_definition.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "harness/inputs/tensor_file.hpp"
#include "harness/support/names.hpp"
#include "reference/numbers/number_format.hpp"
#include "reference/numbers/vectorised.hpp"

namespace conformance {
namespace {

using Patch = TensorDefinition::Patch;

CONFORMANCE_VECTORISED void narrow(const std::uint64_t* bits, std::size_t count, std::size_t size,
                                   std::byte* __restrict to) {
  const auto as = [&](std::size_t constant_size) {
    for (std::size_t i = 0; i < count; ++i) store_bits(to, i, constant_size, bits[i]);
  };
  size == 2 ? as(2) : size == 4 ? as(4) : size == 1 ? as(1) : as(8);
}

class GeneratedBytes final : public ByteSource {
 public:
  GeneratedBytes(std::vector<Patch> patches, DType dtype, std::uint64_t key)
      : patches_(std::move(patches)), size_(size_of(dtype)), key_(key) {}

  void read(std::size_t offset, std::size_t bytes, std::byte* to) const override {
    const auto begin = static_cast<std::int64_t>(offset / size_);
    const auto end = begin + static_cast<std::int64_t>(bytes / size_);
    std::array<std::uint64_t, 512> bits{};
    for (std::size_t k = 0; k < patches_.size(); ++k) {
      const Patch& patch = patches_[k];
      const std::int64_t last = std::min(end, patch.first + patch.count);
      const std::uint64_t key = key_of(k);
      for (std::int64_t first = std::max(begin, patch.first); first < last; first += std::ssize(bits)) {
        const auto count = static_cast<std::size_t>(std::min<std::int64_t>(std::ssize(bits), last - first));
        patch.fill(key, first - patch.first, std::span(bits).first(count));
        narrow(bits.data(), count, size_, to + static_cast<std::size_t>(first - begin) * size_);
      }
    }
  }

  std::optional<RandomRecipe> recipe() const {
    const RandomFill* fill = patches_.size() == 1 ? as_random_fill(patches_[0].fill) : nullptr;
    return fill != nullptr ? std::optional(RandomRecipe{*fill, key_of(0)}) : std::nullopt;
  }

 private:
  std::uint64_t key_of(std::size_t patch) const { return fill_key(key_ + patch, ""); }

  std::vector<Patch> patches_;
  std::size_t size_;
  std::uint64_t key_;
};

/// Which one of `keys` the object has.
std::string sole_key(const Json& object, const std::vector<std::string>& keys, const std::string& what) {
  const auto present = [&](const std::string& key) { return object.find(key) != nullptr; };
  if (std::ranges::count_if(keys, present) != 1) {
    std::string list;
    for (const std::string& key : keys) {
      list += (list.empty() ? "" : key == keys.back() ? " or " : ", ") + key;
    }
    object.fail(fmt::format("{} needs exactly one of {}", what, list));
  }
  return *std::ranges::find_if(keys, present);
}

std::int64_t parse_index(const Json& value, std::int64_t extent) {
  const std::int64_t index = value.as_integer("an index");
  if (index < -extent || index >= extent) {
    value.fail(fmt::format("index {} is outside an extent of {}", index, extent));
  }
  return index < 0 ? index + extent : index;
}

Patch parse_patch(const Json& json, const TensorSpec& spec) {
  json.allow_keys("a patch", {"at", "row", "value", "values", "fill", "before_step"});
  if (spec.size() == 0) json.fail("an empty tensor has nothing to patch");
  const std::string place = sole_key(json, {"at", "row"}, "a patch");
  const Json& where = json.at(place);
  Patch patch{0, 1, {}};
  if (place == "row" || !where.is(Json::Kind::array)) {
    patch.count = place == "row" && spec.rank() > 0 ? spec.shape.back() : 1;
    patch.first = parse_index(where, spec.size() / patch.count) * patch.count;
  } else {
    if (where.members().size() > spec.shape.size()) {
      where.fail("at has more indices than the tensor has axes");
    }
    patch.count = spec.size();
    for (std::size_t axis = 0; axis < where.members().size(); ++axis) {
      patch.count /= spec.shape[axis];
      patch.first += parse_index(where.members()[axis].value, spec.shape[axis]) * patch.count;
    }
  }
  const std::string content = sole_key(json, {"value", "values", "fill"}, "a patch");
  if (content == "fill") {
    patch.fill = parse_fill(json.at("fill"), spec.dtype);
  } else if (content == "values" || json.at("value").is(Json::Kind::object)) {
    patch.fill = parse_values(json.at(content), spec.dtype, patch.count, patch.addresses);
  } else {
    patch.fill = fill_from(
        [bits = parse_element(json.at("value"), spec.dtype)](std::uint64_t, std::uint64_t) { return bits; });
  }
  return patch;
}

void apply_addresses(const Patch& patch, std::vector<Address>& addresses) {
  std::erase_if(addresses, [&](const Address& old) {
    return old.index >= patch.first && old.index < patch.first + patch.count;
  });
  for (const Address& address : patch.addresses) {
    addresses.push_back({patch.first + address.index, address.tensor, address.offset});
  }
}

void add_patch(TensorDefinition& definition, const Json& json, std::int64_t steps) {
  Patch patch = parse_patch(json, definition.spec);
  const Json* before = json.find("before_step");
  if (before == nullptr) return definition.patches.push_back(std::move(patch));
  const std::int64_t step = before->as_integer("before_step");
  if (step < 1 || step >= steps || definition.per_step) {
    before->fail(
        fmt::format("before_step must be from 1 to {}, on a tensor that is not per_step", steps - 1));
  }
  definition.edits.emplace(step, std::move(patch));
}

Memory parse_memory(const Json* memory) {
  if (memory == nullptr) return Memory::device;
  return static_cast<Memory>(memory->as_choice("memory", {memory_names.begin(), memory_names.end()}));
}

FileFill open_file(TensorDefinition& definition, const Json& tensor, const std::filesystem::path& folder,
                   std::optional<DType> dtype) {
  const Json& file = tensor.at("file");
  std::string relative = file.as_string("file");
  std::ranges::replace(relative, '\\', '/');
  definition.file = folder / relative;
  const Json* key = tensor.find("key");
  try {
    return open_tensor_file(definition.file,
                            key != nullptr ? std::optional(key->as_string("key")) : std::nullopt,
                            definition.name, dtype);
  } catch (const TensorFileError& error) {
    file.fail(fmt::format("cannot read {}: {}", definition.file, error.what()));
  }
}

}  // namespace

Tensor TensorDefinition::generate(std::uint64_t case_key) const {
  if (source) return {spec, source, 0, memory};
  Tensor tensor{spec, std::make_shared<GeneratedBytes>(patches, spec.dtype, fill_key(case_key, name)), 0,
                memory};
  for (const Patch& patch : patches) apply_addresses(patch, tensor.addresses);
  return tensor;
}

std::optional<RandomRecipe> recipe_of(const Tensor& tensor) {
  const auto* generated = dynamic_cast<const GeneratedBytes*>(tensor.source.get());
  const std::optional<RandomRecipe> recipe = generated != nullptr ? generated->recipe() : std::nullopt;
  return recipe && tensor.offset == 0 && tensor.dtype == recipe->fill.dtype ? recipe : std::nullopt;
}

Tensor TensorDefinition::edited(Tensor current, std::int64_t step, std::uint64_t case_key) const {
  for (auto [edit, end] = edits.equal_range(step); edit != end; ++edit) {
    std::vector<std::byte> bytes = current.read(0, current.size());
    GeneratedBytes({edit->second}, spec.dtype, fill_key(case_key, fmt::format("{} {}", name, step)))
        .read(0, bytes.size(), bytes.data());
    current = current.with_bytes(std::move(bytes));
    apply_addresses(edit->second, current.addresses);
  }
  return current;
}

DType parse_dtype(const Json& dtype) {
  const std::optional<DType> parsed = dtype_named(dtype.as_string("dtype"));
  if (!parsed) dtype.fail(unknown_name("dtype", dtype.as_string("dtype"), dtype_names()));
  return *parsed;
}

Shape parse_shape(const Json& json) {
  if (json.as_array("shape").size() > max_rank) {
    json.fail(fmt::format("a shape may have at most {} axes", max_rank));
  }
  Shape shape;
  Shape nonzero;
  for (const Json::Member& item : json.members()) {
    shape.push_back(item.value.as_integer("an extent"));
    if (shape.back() < 0) item.value.fail(fmt::format("an extent cannot be {}", shape.back()));
    if (shape.back() > 0) nonzero.push_back(shape.back());
  }
  if (element_count(nonzero) > max_tensor_elements) {
    json.fail(fmt::format("{} is beyond the limit of 2^40 elements", to_text(shape)));
  }
  return shape;
}

Shape stated_strides(const Json& object) {
  Shape strides;
  if (object.find("strides") == nullptr) return strides;
  for (const Json::Member& item : object.at("strides").as_array("strides")) {
    strides.push_back(item.value.as_integer("a stride"));
    if (strides.back() < 1 || strides.back() > max_tensor_elements)
      item.value.fail("a stride must be from 1 to 2^40");
  }
  return strides;
}

const std::vector<std::string>& input_keys() {
  static const std::vector<std::string> keys{"dtype", "shape",   "fill",   "values",   "file",
                                             "key",   "patches", "memory", "per_step", "strides"};
  return keys;
}

TensorDefinition parse_tensor(const std::string& name, const Json& tensor,
                              const std::filesystem::path& folder, const std::optional<TensorSpec>& known,
                              std::int64_t steps) {
  TensorDefinition definition{name, {}, parse_memory(tensor.find("memory")), {}};
  TensorSpec& spec = definition.spec;
  const Json* dtype = tensor.find("dtype");
  const Json* shape = tensor.find("shape");
  std::optional<TensorSpec> implied = known;
  Fill content;
  if (tensor.find("file") != nullptr) {
    std::optional<DType> wanted = known ? std::optional(known->dtype) : std::nullopt;
    if (dtype != nullptr) wanted = parse_dtype(*dtype);
    FileFill file = open_file(definition, tensor, folder, wanted);
    implied = file.spec;
    content = std::move(file.fill);
  } else if (const Json* key = tensor.find("key")) {
    key->fail("key goes with file");
  }
  spec.dtype = dtype == nullptr && implied ? implied->dtype : parse_dtype(tensor.at("dtype"));
  spec.shape = shape == nullptr && implied ? implied->shape : parse_shape(tensor.at("shape"));
  definition.strides = stated_strides(tensor);
  definition.per_step = tensor.find("per_step") != nullptr && tensor.at("per_step").as_bool("per_step");
  if (definition.per_step) {
    if (shape == nullptr) tensor.fail("a per_step tensor must state the shape of one step");
    spec.shape.insert(spec.shape.begin(), steps);
    if (spec.size() > max_tensor_elements) {
      tensor.fail("all its steps together are beyond the limit of 2^40 elements");
    }
  }
  if (content && implied && spec.size() != implied->size()) {
    tensor.fail(fmt::format("{} has the shape {}, but its file holds {}", name, to_text(spec.shape),
                            to_text(implied->shape)));
  }

  const bool has_content = content || tensor.find("fill") != nullptr || tensor.find("values") != nullptr;
  if (has_content || (spec.size() > 0 && definition.memory != Memory::none)) {
    const std::string kind = sole_key(tensor, {"fill", "values", "file"}, "the tensor " + name);
    if (kind == "fill") content = parse_fill(tensor.at("fill"), spec.dtype);
    std::vector<Address> addresses;
    if (kind == "values") content = parse_values(tensor.at("values"), spec.dtype, spec.size(), addresses);
    definition.patches.push_back({0, spec.size(), std::move(content), std::move(addresses)});
  }
  if (const Json* patches = tensor.find("patches")) {
    for (const Json::Member& patch : patches->as_array("patches")) add_patch(definition, patch.value, steps);
  }
  return definition;
}

}  // namespace conformance
