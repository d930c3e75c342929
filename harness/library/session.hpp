// A backend in a Python worker, which is given one kernel after another, and their cases as tensors.
#pragma once

#include "harness/case/case.hpp"
#include "harness/execute/worker_resources.hpp"
#include "harness/outside/traced_operator.hpp"
#include "harness/procedure/context.hpp"

namespace conformance {

/// Each function takes the request of its name.
class Session {
 public:
  explicit Session(const Message& start);

  Message describe() const;
  /// The operators of one check, in place of those of the last.
  Message define(const Message& request);
  /// Gives the id and the operator of each case in some files.
  Message load(const Message& request);
  /// Those of the one call of a loaded case. Null if the case is a longer program.
  Message stored_inputs(const Message& request) const;
  /// Gives the result, and the state that the case leaves this process in.
  Message check(const Message& request);
  /// How many kernels the user, PyTorch and other libraries have launched since this was first asked.
  Message count_launches();
  /// Gives back what large cases have left in the pool.
  Message release_memory();

 private:
  /// With `is_lenient`, a case need not name what the reference updates.
  void register_operators(bool is_lenient) const;
  Case case_in(const Message& request) const;
  /// Returns why launches cannot be seen, if so.
  std::string await_launch();

  WorkerResources worker_;
  CaseSettings settings_;
  Tracer tracer_;
  std::vector<Signature> signatures_;
  std::vector<Case> stored_;
};

}  // namespace conformance
