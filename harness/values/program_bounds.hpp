// A program as one call, with bounds on its results that need none of its intermediates.
#pragma once

#include "reference/model/evaluation.hpp"
#include "reference/model/program.hpp"

namespace conformance {

struct ProgramBounds {
  /// The attribute "nodes" holds the program, with a new name for each tensor that a node writes. The outputs
  /// are those that no node reads.
  Call call;
  /// For the outputs whose every node can follow bounds.
  std::map<std::string, Expectation> expectations;
  /// Why there is no such call, if so.
  std::string obstacle;
};

ProgramBounds bound_program(const Program& nodes, const Tensors& inputs, Grade grade);

}  // namespace conformance
