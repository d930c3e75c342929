// From a program's node to a call of its operator.
#pragma once

#include <optional>
#include <string>

#include "reference/model/operator.hpp"

namespace conformance {

struct Alias {
  std::string input;
  std::int64_t offset = 0;  ///< In elements of the input.
};

struct ResolvedCall {
  const Operator* op = nullptr;
  Call call;
  /// Outputs that the case puts in an input's buffer.
  std::map<std::string, Alias> aliases{};
  /// Why the contract refuses the call, if it does.
  std::optional<std::string> rejection{};
  /// The program's name for each result. Results are the outputs, the inputs that are updated in place, and
  /// the reachable tensors.
  std::map<std::string, std::string> destinations{};
  /// By parameter, for the buffers that are not dense.
  std::map<std::string, Shape> strides{};

  bool updates(const std::string& input) const;
  const TensorSpec& result_spec(const std::string& result) const;
};

/// The case itself is wrong, in a way that may show only once its earlier nodes have run.
struct InvalidCase : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// `scope` must hold every tensor that the node reads. Throws InvalidCase.
ResolvedCall resolve_node(const Node& node, const Tensors& scope);

/// Throws InvalidCase unless the contract agrees with the case on whether the call is refused. A case may
/// expect mixed precision to be refused, as it is by an implementation that lacks that feature.
void check_expectation(const ResolvedCall& resolved, bool expects_refusal);

/// Throws InvalidCase unless every address that a valid call may use lies in a tensor of the case.
void check_addresses(const ResolvedCall& resolved);

/// Gives a call's `results` their names in the program.
void publish(const ResolvedCall& resolved, const Tensors& results, Tensors& scope);

}  // namespace conformance
