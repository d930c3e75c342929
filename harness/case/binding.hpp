// From a program's node to a call of its operator.
#pragma once

#include <optional>
#include <string>

#include "reference/operator.hpp"

namespace conformance {

struct Alias {
  std::string input;
  std::int64_t offset = 0;  ///< In elements of the input.
};

struct BoundCall {
  const Operator* op = nullptr;
  Call call;
  /// Outputs that the case puts in an input's buffer.
  std::map<std::string, Alias> aliases{};
  /// Why the contract refuses the call, if it does.
  std::optional<std::string> rejection{};
};

/// `scope` must hold every tensor that the node reads. Throws std::invalid_argument for a view of another
/// size.
BoundCall bind_node(const Node& node, const Tensors& scope);

/// Gives a call's `results` their names in the program.
void publish(const Node& node, const Tensors& results, Tensors& scope);

}  // namespace conformance
