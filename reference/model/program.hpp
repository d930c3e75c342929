// Short programs over named tensors: what a case runs, and what a fused operator replaces.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reference/model/call.hpp"

namespace conformance {

struct NodeInput {
  std::string parameter;
  std::string tensor;
  std::optional<Shape> shape{};         ///< Another view of its elements.
  std::optional<std::int64_t> first{};  ///< With this, the view may be of a part.
  /// A copy of that stretch of the last axis, taken before any view.
  std::optional<ElementRange> columns{};
  /// Of its buffer during the call. Empty for a dense one.
  Shape strides{};
};

struct NodeOutput {
  std::string parameter;
  std::string tensor;
  // The operator says what these are. A call that must be refused may state others.
  std::optional<DType> dtype{};
  std::optional<Shape> shape{};
  /// The input parameter whose buffer this output shares, and from which element on.
  std::string alias{};
  std::int64_t alias_offset = 0;
  Shape strides{};
};

struct Node {
  std::string op;
  std::vector<NodeInput> inputs;
  std::vector<NodeOutput> outputs;
  Attributes attributes{};
  std::string label{};  ///< Empty in a program of one node.
};

using Program = std::vector<Node>;

/// Another way to compute a call. It reads the call's inputs and writes its results, by their parameter
/// names.
struct Chain {
  enum class Kind : std::uint8_t {
    float32,     ///< Unfused, with the operator's own roundings, so a fused kernel can equal it bit for bit.
    exported,    ///< Unfused, as model exporters emit it. Its differences are only reported.
    equivalent,  ///< The contract says that it gives the same bits.
  };
  Kind kind;
  Program nodes;
  /// The name of its check.
  std::string name = kind == Kind::float32 ? "float32_chain" : "exported_chain";
  /// Further tensors that it reads.
  Tensors constants{};
  /// If any results are listed, only those elements of them are compared.
  std::map<std::string, std::vector<std::int64_t>> compared{};
};

}  // namespace conformance
