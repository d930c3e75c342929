// Writes unfused chains as formulas. Each step returns the name of its result.
#pragma once

#include "reference/model/program.hpp"

namespace conformance {

class ChainBuilder {
 public:
  /// A tensor by name, optionally seen with another shape.
  struct Value {
    std::string tensor;
    std::optional<Shape> shape{};
  };

  /// `type` is the fused operator's T. Casts between it and float32 are left out when it is float32.
  explicit ChainBuilder(DType type) : type_(type) {}

  Value widen(const Value& x) { return cast(x, DType::float32); }
  Value narrow(const Value& x) { return cast(x, type_); }
  Value sigmoid(const Value& x) { return step("sigmoid", {operand("X", x)}, "Y"); }
  Value softplus(const Value& x) { return step("softplus", {operand("X", x)}, "Y"); }
  Value add(const Value& a, const Value& b) { return step("add", {operand("A", a), operand("B", b)}, "C"); }
  Value mul(const Value& a, const Value& b) { return step("mul", {operand("A", a), operand("B", b)}, "C"); }
  Value rms_norm(const Value& x, const Value& scale, double epsilon) {
    return step("rms_norm", {operand("X", x), operand("scale", scale)}, "Y", {{"epsilon", epsilon}});
  }

  /// Makes `result`, which the latest step gave, the chain's output of that name.
  void output(const std::string& name, const Value& result) {
    std::string& latest = nodes_.back().outputs.front().tensor;
    if (latest != result.tensor) throw std::logic_error("a chain's output must be its latest result");
    latest = name;
  }

  Chain finish(Chain::Kind kind) { return {kind, std::move(nodes_)}; }

 private:
  static NodeInput operand(const char* parameter, const Value& x) { return {parameter, x.tensor, x.shape}; }

  Value cast(const Value& x, DType to) {
    if (type_ == DType::float32) return x;
    return step("cast", {operand("input", x)}, "output", {{"to", std::string(name_of(to))}});
  }

  Value step(const std::string& op, std::vector<NodeInput> inputs, const char* output,
             Attributes attributes = {}) {
    const std::string name = op + "_" + std::to_string(nodes_.size());
    nodes_.push_back({op, std::move(inputs), {{output, name}}, std::move(attributes), name});
    return {name};
  }

  DType type_;
  Program nodes_;
};

}  // namespace conformance
