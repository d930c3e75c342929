// One use of an operator: its attributes, its inputs and the outputs that are asked for.
#pragma once

#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <variant>

#include "reference/model/tensor.hpp"

namespace conformance {

/// Floats are float32 values, as in ONNX.
using Attribute = std::variant<std::int64_t, double, std::string>;
using Attributes = std::map<std::string, Attribute>;

/// The contract refuses the call.
struct Rejection : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void reject_if(bool condition, const char* reason) {
  if (condition) throw Rejection(reason);
}

struct Call {
  Attributes attributes;
  Tensors inputs;
  std::map<std::string, TensorSpec> outputs;
  /// The tensors whose addresses the inputs hold, by their names in the program. The call may change them.
  Tensors reachable{};
  /// Outputs that lie in an input's buffer, where the contract makes that matter.
  std::set<std::string> shared{};

  bool has(const std::string& input_name) const { return inputs.contains(input_name); }
  bool wants(const std::string& output_name) const { return outputs.contains(output_name); }
  /// Whether an integer attribute is 1. ONNX Runtime takes any other value for 0.
  bool flag(const std::string& name) const { return integer(name) == 1; }

  // A missing input or attribute rejects the call.
  const Tensor& input(const std::string& name) const { return find(inputs, name); }
  std::int64_t integer(const std::string& name) const {
    return std::get<std::int64_t>(find(attributes, name));
  }
  double real(const std::string& name) const { return std::get<double>(find(attributes, name)); }
  const std::string& text(const std::string& name) const {
    return std::get<std::string>(find(attributes, name));
  }

 private:
  template <class Value>
  static const Value& find(const std::map<std::string, Value>& items, const std::string& name) {
    const auto found = items.find(name);
    if (found == items.end()) throw Rejection(name + " is missing");
    return found->second;
  }
};

}  // namespace conformance
