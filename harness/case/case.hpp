// One expanded case, parsed and known to agree with its operators' contracts.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/case/expand.hpp"
#include "harness/case/tensor_definition.hpp"
#include "reference/grade.hpp"
#include "reference/program.hpp"

namespace conformance {

/// Of a program's last node; the others must be accepted.
enum class Expect : std::uint8_t { accept, reject, may_reject };

/// Outside numbers that the reference's intervals must contain.
struct ExpectedValues {
  TensorDefinition tensor;
  Grade grade = Grade::strict;
};

/// What `--bench` measures. Each target is a ratio within the run.
struct BenchSpec {
  std::int64_t layers = 1;
  std::optional<std::int64_t> bytes;
  std::optional<double> min_copy_share;
  std::optional<double> min_chain_speedup;
  std::optional<double> max_empty_ratio;
};

struct Case {
  std::string id;
  std::string op;
  std::string description;
  std::vector<std::string> tags;
  std::filesystem::path file;
  Json body;

  Expect expect = Expect::accept;
  bool weak_on_purpose = false;
  /// What T stands for, or else the type of the first input.
  DType dtype = DType::float32;
  std::vector<TensorDefinition> inputs;
  Program nodes;
  std::vector<ExpectedValues> expected;
  std::optional<BenchSpec> bench;

  bool has_tag(std::string_view tag) const;
  std::uint64_t key(std::uint64_t seed) const { return fill_key(seed, id); }
  Tensors generate_inputs(std::uint64_t seed) const;
};

/// The keys of an expanded case.
const std::vector<std::string>& case_keys();
Case parse_case(const ExpandedCase& expanded, const std::filesystem::path& file);

}  // namespace conformance
