#include <fmt/format.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "harness/case/node_parser.hpp"
#include "harness/shrink/explicit_case.hpp"
#include "harness/support/usage_error.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

constexpr std::int64_t most_listed = 64;

/// As JSON text in which nothing is taken for a variable.
std::string literal(const Json& value) {
  if (value.is(Json::Kind::string) && value.as_string("text").starts_with('$'))
    return in_quotes("$" + value.as_string("text"));
  if (!value.has_references() || value.is(Json::Kind::string)) return value.dump();
  std::vector<std::string> parts;
  for (const auto& [key, member] : value.members()) {
    parts.push_back((value.is(Json::Kind::object) ? in_quotes(key) + ": " : "") + literal(member));
  }
  return fmt::format(fmt::runtime(value.is(Json::Kind::object) ? "{{{}}}" : "[{}]"), fmt::join(parts, ", "));
}

std::string element_json(const Tensor& tensor, std::int64_t index) {
  if (const Address* address = tensor.address_at(index)) {
    return fmt::format(R"({{"address_of": {}, "offset": {}}})", in_quotes(address->tensor), address->offset);
  }
  const std::uint64_t bits = tensor.bits_at(index);
  if (!is_float(tensor.dtype)) return element_text(tensor.dtype, bits);
  const double value = decode_float(tensor.dtype, bits);
  if (std::isnan(value) && bits != encode_float(tensor.dtype, value)) {
    return in_quotes(bits_text(tensor.dtype, bits));
  }
  if (value == 0 && std::signbit(value)) return "-0.0";
  // In full, since a shorter decimal would have to survive two roundings.
  return std::isfinite(value) ? number_text(value) : in_quotes(number_text(value));
}

class SafetensorsWriter {
 public:
  void add(const std::string& name, const Tensor& tensor) {
    header_[name] = {{"dtype", info_of(tensor.dtype).in_safetensors},
                     {"shape", tensor.shape},
                     {"data_offsets", {data_.size(), data_.size() + tensor.bytes()}}};
    const std::vector<std::byte> bytes = tensor.read(0, tensor.size());
    data_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  bool empty() const { return header_.empty(); }
  std::string contents() const {
    std::string header = header_.dump();
    header.resize((header.size() + 7) / 8 * 8, ' ');
    const std::uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data_;
  }

 private:
  nlohmann::json header_;
  std::string data_;
};

void write_file(const std::filesystem::path& file, const std::string& contents) {
  std::ofstream stream(file, std::ios::binary);
  if (!(stream << contents).flush()) throw UsageError("cannot write " + file.string());
}

std::string outputs_json(const Node& node) {
  std::vector<std::string> outputs;
  for (const NodeOutput& output : node.outputs) {
    std::vector<std::string> details;
    if (output.dtype) details.push_back(fmt::format(R"("dtype": "{}")", name_of(*output.dtype)));
    if (output.shape) details.push_back(R"("shape": )" + to_text(*output.shape));
    if (!output.alias.empty()) {
      details.push_back(
          fmt::format(R"("alias": {}, "offset": {})", in_quotes(output.alias), output.alias_offset));
    }
    outputs.push_back(fmt::format("{}: {{{}}}", in_quotes(output.parameter), fmt::join(details, ", ")));
  }
  return fmt::format("{{{}}}", fmt::join(outputs, ", "));
}

}  // namespace

void write_case(const ExplicitCase& spelt_out, const std::string& description,
                const std::filesystem::path& file) {
  const std::filesystem::path data_file = std::filesystem::path(file).replace_extension(".safetensors");
  SafetensorsWriter data;
  std::vector<std::string> inputs;
  for (const auto& [name, tensor] : spelt_out.inputs) {
    const Json::Members none;
    const Json::Members& more =
        spelt_out.input_members.contains(name) ? spelt_out.input_members.at(name) : none;
    const bool per_step = std::ranges::count(more, "per_step", &Json::Member::key) > 0;
    std::string text =
        fmt::format(R"({}: {{"dtype": "{}", "shape": {})", in_quotes(name), name_of(tensor.dtype),
                    to_text({tensor.shape.begin() + (per_step ? 1 : 0), tensor.shape.end()}));
    if (tensor.memory != Memory::device) {
      text += fmt::format(R"(, "memory": "{}")", memory_names.at(static_cast<std::size_t>(tensor.memory)));
    }
    if (tensor.has_contents() && (tensor.size() <= most_listed || !tensor.addresses.empty())) {
      std::vector<std::string> values;
      values.reserve(static_cast<std::size_t>(tensor.size()));
      for (std::int64_t i = 0; i < tensor.size(); ++i) values.push_back(element_json(tensor, i));
      text += fmt::format(R"(, "values": [{}])", fmt::join(values, ", "));
    } else if (tensor.has_contents()) {
      data.add(name, tensor);
      text += fmt::format(R"(, "file": {}, "key": {})", in_quotes(data_file.filename().string()),
                          literal(Json::string(name, 0)));
    }
    for (const auto& [key, value] : more) text += fmt::format(", {}: {}", in_quotes(key), literal(value));
    inputs.push_back("\n      " + text + "}");
  }

  std::vector<std::string> members{R"("name": )" + in_quotes(file.stem().string()),
                                   R"("description": )" + in_quotes(description)};
  if (spelt_out.steps > 1) members.push_back(fmt::format(R"("steps": {})", spelt_out.steps));
  if (spelt_out.node) {
    members.push_back(R"("attrs": )" + literal(attributes_json(spelt_out.node->attributes)));
    members.push_back(R"("outputs": )" + outputs_json(*spelt_out.node));
  }
  for (const auto& [key, value] : spelt_out.members)
    members.push_back(in_quotes(key) + ": " + literal(value));
  members.push_back(fmt::format("\"inputs\": {{{}\n    }}", fmt::join(inputs, ",")));
  if (!data.empty()) write_file(data_file, data.contents());
  write_file(file, fmt::format("{{\n  \"format\": {},\n  \"op\": {},\n  \"cases\": [{{\n    {}\n  }}]\n}}\n",
                               case_format, in_quotes(spelt_out.op), fmt::join(members, ",\n    ")));
}

}  // namespace conformance
