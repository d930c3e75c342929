// A case with its tensors spelt out, so that it depends on no seed or id and can be cut down.
#pragma once

#include "harness/case/case.hpp"

namespace conformance {

struct ExplicitCase {
  std::string op;
  Tensors inputs;
  /// Of a single call, which is the kind whose shapes can be reduced.
  std::optional<Node> node;
  /// Further members of the case, and of its inputs by name.
  Json::Members members{};
  std::map<std::string, Json::Members> input_members{};
  /// With these, an input that has the member per_step has a leading axis of steps.
  std::int64_t steps = 1;

  std::int64_t bytes() const;
};

/// The case as it is, up to that many steps.
ExplicitCase spell_out_case(const Case& item, std::uint64_t seed, std::int64_t steps);
/// One call of the case. The references stand in for the nodes before it. Empty if they cannot.
std::optional<ExplicitCase> spell_out_call(const Case& item, std::uint64_t seed, const std::string& label,
                                           std::int64_t step);

/// Writes FILE, and beside it a .safetensors file for any larger tensors. Throws UsageError.
void write_case(const ExplicitCase& spelt_out, const std::string& description,
                const std::filesystem::path& file);

}  // namespace conformance
