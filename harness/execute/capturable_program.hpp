// A case's steps as bare calls on fixed buffers, with no checks between them, ready to be captured in a
// graph. A tensor that a node rewrites is rewritten in place, so its state carries over from one replay to
// the next.
#pragma once

#include <list>

#include "harness/case/case.hpp"
#include "harness/case/resolved_call.hpp"
#include "harness/execute/abi_call.hpp"
#include "harness/execute/features.hpp"
#include "harness/execute/worker_resources.hpp"

namespace conformance {

class CapturableProgram {
 public:
  /// Each layer has tensors of its own. With `unfused`, a node that has an exported chain is replaced by it.
  /// Throws InvalidCase.
  CapturableProgram(WorkerResources& worker, const Case& item, std::uint64_t first_seed, std::int64_t layers,
                    bool unfused);

  /// Stops at the first call that is not answered.
  Answer enqueue();
  /// Of all calls' inputs and outputs.
  std::size_t bytes() const { return bytes_; }
  /// The last layer's tensors, where they lie.
  const Tensors& tensors() const { return scope_; }
  const Region& region_of(const std::string& input) const { return regions_.at(input); }

 private:
  struct Step {
    Step(const ConformanceOperator& op, const ResolvedCall& resolved)
        : call(resolved.call), abi(op, call, hidden_attributes(op, resolved.op->signature())) {}
    Call call;
    AbiCall abi;
    Tensors results;
    Tensor workspace;
  };

  /// Small device buffers share pages, as they do under any framework's allocator.
  Region carve(std::size_t bytes, Memory memory);
  Tensor allocate(const TensorSpec& spec) {
    return worker_.memory.borrowed(spec, carve(spec.bytes(), Memory::device).base);
  }
  Tensors place(Tensors inputs);
  void add(const Node& node, Tensors& scope, bool unfused);
  Tensor buffer_for(const ResolvedCall& resolved, const Node& node, const NodeOutput& output);

  WorkerResources& worker_;
  std::map<std::string, Region> regions_;
  Region spare_;
  std::vector<std::shared_ptr<const Region>> all_regions_;
  Tensors scope_;
  std::list<Step> steps_;
  std::size_t bytes_ = 0;
};

}  // namespace conformance
