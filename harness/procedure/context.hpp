// What a check is given: the case, and within it the call.
#pragma once

#include <future>
#include <utility>

#include "harness/case/case.hpp"
#include "harness/execute/run_batch.hpp"
#include "harness/procedure/case_mode.hpp"
#include "harness/procedure/findings.hpp"
#include "harness/procedure/grade_choice.hpp"
#include "harness/values/judge.hpp"

namespace conformance {

class Checker;
using Checkers = std::vector<std::unique_ptr<Checker>>;

struct CaseSettings {
  GradeChoice grades{};
  std::uint64_t seed = 0;
  CaseMode mode = CaseMode::in_full;
  Profile profile = Profile::whole_operator;
  /// Any run may give other bits than the first, within their bounds.
  bool nondeterministic = false;
  /// Graphs are tried though nobody has promised them, so a call that cannot be captured has not failed.
  bool tries_graphs = false;
  /// The inputs of a call with more rows, for an operator that does not say what its rows are.
  Tensors larger_inputs{};
};

/// All that one case owns. It ends with the case, so how a case runs never depends on those before it.
struct CaseContext {
  WorkerResources& worker;
  const Case& item;
  CaseSettings settings;
  const Checkers& checkers;
  Findings findings{};
  /// Of the calls so far, by their nodes' labels, for the case's grade and strength.
  std::multimap<std::string, Judgement> judgements{};
  /// Of the call that failed, or else of the first call of the case's operator.
  std::optional<CallFacts> facts{};
  /// Runs of the present call whose findings are still to come.
  RunBatch batch{worker};

  Grade grade_of(const std::string& op) const { return settings.grades.of(*worker.implementation.find(op)); }
  bool first_run_only() const {
    return settings.mode == CaseMode::first_run_only || settings.mode == CaseMode::without_implementation;
  }
  /// Whether to save time by overlapping work, some of which a fault then spoils.
  bool overlaps_work() const { return worker.backend().is_gpu() && settings.mode == CaseMode::in_full; }
  bool is_outside_domain(const Answer& answer) const {
    return settings.profile == Profile::bare_kernel && answer.status == CONFORMANCE_UNSUPPORTED;
  }
  bool under_sanitizer() const { return worker.implementation.exact_allocations; }

  [[noreturn]] void end_with(const std::string& check, const std::string& message) {
    findings.fail(check, message);
    throw CaseEnded{};
  }
};

/// One call of one of the implementation's operators.
struct CallContext {
  CaseContext& in_case;
  const ConformanceOperator& implementation;
  const ResolvedCall& resolved;
  Expect expect = Expect::accept;
  /// In the last step of the case's first program: which of its nodes this is.
  std::optional<std::size_t> final_node{};

  WorkerResources& worker() const { return in_case.worker; }
  Findings& findings() const { return in_case.findings; }
  const Operator& op() const { return *resolved.op; }
  const Call& call() const { return resolved.call; }
  Grade grade() const { return in_case.settings.grades.of(implementation); }
  bool promises(std::uint32_t promise) const { return (implementation.promises & promise) != 0; }
  /// Whether the implementation takes the type that T stands for in this call.
  bool takes_type() const {
    const std::optional<DType> type = op().type_parameter(call());
    return !type ||
           (is_kernel_float(*type) && (implementation.dtypes >> static_cast<unsigned>(*type) & 1U) != 0);
  }
  std::unique_ptr<GuardedRunner> new_runner() const {
    return std::make_unique<GuardedRunner>(worker(), implementation, resolved);
  }
};

/// A call whose first run gave results.
struct AcceptedCall : CallContext {
  /// Null once `release_runner` has freed its memory.
  std::unique_ptr<GuardedRunner> runner;
  /// The first run's results.
  Tensors baseline;
  /// Of the baseline. On a GPU it is made while the later runs go on.
  std::shared_future<Judgement> judgement{};
  /// Set once this call has been seen to keep to its stream.
  bool trusts_stream = false;
  bool waits_for_stream = false;
  /// Set once its further direct runs may go into the case's batch.
  bool batches_runs = false;
  /// Known once the runner is released, if the call can be captured.
  std::optional<std::int64_t> launches{};

  void release_runner() {
    if (runner) launches = std::exchange(runner, nullptr)->count_launches();
  }
};

/// What a program left, each of its nodes having passed.
struct ProgramRun {
  struct Writer {
    std::shared_ptr<const ResolvedCall> call;
    std::string result;
  };

  Tensors scope;
  bool refused = false;
  /// The last call to write each tensor, if the case has a second program.
  std::map<std::string, Writer> writers;
};

}  // namespace conformance
