// A case's program as bare calls on device memory, with no guards or checks, ready to be captured.
#pragma once

#include <list>

#include "harness/case/binding.hpp"
#include "harness/case/case.hpp"
#include "harness/check/abi_call.hpp"
#include "harness/check/session.hpp"

namespace conformance {

class Workload {
 public:
  /// Each layer has tensors of its own. With `unfused`, a node that has an exported chain is replaced by it.
  Workload(Session& session, const Case& item, std::int64_t layers, bool unfused);

  /// Throws UsageError if a call is not answered.
  void enqueue();
  /// Of all calls' inputs and outputs.
  std::size_t bytes() const { return bytes_; }

 private:
  struct Step {
    Step(const ConformanceOperator& op, const Call& call) : abi(op, call) {}
    AbiCall abi;
    Tensors results;
    Tensor workspace;
  };

  Tensors add(const Node& node, const Tensors& scope, bool unfused);

  Session& session_;
  std::list<Step> steps_;
  std::size_t bytes_ = 0;
};

}  // namespace conformance
