// Reads a program and runs its operators' shape rules over it, without running anything.
#pragma once

#include <set>

#include "harness/case/case.hpp"
#include "harness/case/resolved_call.hpp"

namespace conformance {

inline constexpr std::size_t max_nodes = 1000;

class ProgramReader {
 public:
  struct Writer {
    std::size_t node;
    std::string result;
  };

  /// `item` has its inputs and steps already.
  explicit ProgramReader(const Case& item);

  void add_nodes(const Json& nodes, Expect of_last);
  void add(Node node, const Json& place, Expect expect);

  const Program& nodes() const { return nodes_; }
  /// What T stands for in the case's own operator, if it has one.
  std::optional<DType> type_parameter() const { return type_parameter_; }
  bool reads(const std::string& tensor) const { return read_.contains(tensor); }
  const std::map<std::string, Writer>& writers() const { return writers_; }
  /// Fails at `place` if no node writes it.
  const TensorSpec& written(const std::string& tensor, const Json& place) const;

 private:
  const Case& case_;
  Program nodes_;
  Tensors scope_;
  std::set<std::string> read_;
  std::map<std::string, Writer> writers_;
  std::optional<DType> type_parameter_;
};

}  // namespace conformance
