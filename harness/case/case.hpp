// One expanded case, parsed and known to agree with its operators' contracts.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/case/expand.hpp"
#include "harness/inputs/tensor_definition.hpp"
#include "reference/model/program.hpp"
#include "reference/numbers/grade.hpp"

namespace conformance {

/// Of a program's last node; the others must be accepted.
enum class Expect : std::uint8_t { accept, reject, may_reject };

/// Outside numbers that the reference's intervals must contain.
struct ExpectedValues {
  TensorDefinition tensor;
  Grade grade = Grade::strict;
  /// The last node to write the tensor, and its name for it.
  std::size_t node = 0;
  std::string result{};
};

/// A second program over the same inputs, such as the first after an optimiser's rewrite.
struct Comparison {
  enum class Outcome : std::uint8_t {
    identical,  ///< It gives the same bits.
    preserves,  ///< The references agree within their bounds.
    differs,    ///< They do not.
    rejected,   ///< Its last node must be refused.
  };
  static constexpr std::array<std::string_view, 4> outcome_names{"identical", "preserves", "differs",
                                                                 "rejected"};

  Program nodes;
  std::vector<std::string> tensors;
  Outcome outcome = Outcome::identical;
  /// What sets this pair apart, for the report's table of fusions.
  std::string condition{};
};

/// A host thread that reads each record of a mapped tensor as soon as its sequence word changes.
struct ObserverSpec {
  std::string tensor;
  std::int64_t record_words = 0;
  std::int64_t sequence_word = 0;
  /// Of a graph that holds all the case's steps.
  std::int64_t replays = 1;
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
  /// How often the program runs. Each step sees the tensors that the one before it left.
  std::int64_t steps = 1;
  std::vector<ExpectedValues> expected;
  std::optional<Comparison> comparison;
  std::optional<ObserverSpec> observer;
  std::optional<BenchSpec> bench;
  /// The variables of --let that it uses.
  std::set<std::string> overridden;
  /// Why they do not suit it. It then has only its names and tags, and cannot be run.
  std::string obstacle;

  bool has_tag(std::string_view tag) const;
  /// The tag that says that only a GPU runs it in good time, or nothing.
  std::string size_tag() const { return has_tag("huge") ? "huge" : has_tag("fills_gpu") ? "fills_gpu" : ""; }
  std::uint64_t key(std::uint64_t seed) const { return fill_key(seed, id); }
  /// Those that change by step have a leading axis of steps.
  Tensors generate_inputs(std::uint64_t seed) const;
  /// Puts this step's part of the inputs that change by step in `scope`.
  void take_step_inputs(std::int64_t step, const Tensors& all_inputs, Tensors& scope) const;
  /// That, after the other inputs at step 0, or after the host's edits at a later one.
  void begin_step(std::int64_t step, const Tensors& all_inputs, std::uint64_t seed, Tensors& scope) const;
};

/// The keys of an expanded case.
const std::vector<std::string>& case_keys();
Case parse_case(const ExpandedCase& expanded, const std::filesystem::path& file);

}  // namespace conformance
