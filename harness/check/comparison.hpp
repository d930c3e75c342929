// A case's second program against its first.
#pragma once

#include "harness/case/binding.hpp"
#include "harness/case/case.hpp"
#include "harness/check/session.hpp"
#include "reports/result.hpp"

namespace conformance {

/// What a program left, each of its nodes having passed.
struct ProgramRun {
  struct Writer {
    std::shared_ptr<const BoundCall> call;
    std::string result;
  };

  Tensors scope;
  bool refused = false;
  /// The last call to write each tensor.
  std::map<std::string, Writer> writers;

  void note_writer(const BoundCall& bound);
};

Check compare_programs(Session& session, const Comparison& comparison, const ProgramRun& first,
                       const ProgramRun& second);
Check not_compared(const Comparison& comparison, const std::string& why);

}  // namespace conformance
