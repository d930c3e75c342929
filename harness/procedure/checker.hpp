#pragma once

#include "harness/procedure/context.hpp"

namespace conformance {

/// A check. One is made for each case, and its hooks are called in the order of harness/check/table.def. A
/// hook records findings, and may throw CaseEnded.
class Checker {
 public:
  virtual ~Checker() = default;

  /// May change the conditions of the call's first run.
  virtual void before_call(const CallContext& /*context*/, RunConditions& /*first_run*/) {}
  /// After every run, those that other checks make included.
  virtual void after_run(CaseContext& /*context*/, const GuardedRunner& /*runner*/,
                         const RunConditions& /*conditions*/, const Observations& /*seen*/) {}
  virtual void after_first_answer(const CallContext& /*context*/, const Answer& /*answer*/) {}
  /// For further runs of a call that was rightly refused.
  virtual void after_refusal(const CallContext& /*context*/, GuardedRunner& /*runner*/) {}
  /// For further runs of an accepted call.
  virtual void after_acceptance(AcceptedCall& /*accepted*/) {}
  /// Follows those runs, even if one of them has ended the case.
  virtual void finish_call(AcceptedCall& /*accepted*/) {}

  /// For further runs of a call that has failed a check without ending the case.
  virtual void after_failure(AcceptedCall& /*accepted*/) {}
  /// After the first step of a program.
  virtual void after_first_step(CaseContext& /*context*/, const Program& /*nodes*/,
                                const Tensors& /*inputs*/) {}
  /// After the case's first program has passed.
  virtual void after_program(CaseContext& /*context*/, const Tensors& /*inputs*/, const ProgramRun& /*run*/) {
  }
  /// Comes last, whatever has happened.
  virtual void finish_case(CaseContext& /*context*/) {}
};

}  // namespace conformance
