// An output must not err much more than a plain evaluation does. This sees what a wide bound lets through.
#include "harness/check/table.hpp"
#include "harness/values/value_findings.hpp"

namespace conformance {
namespace {

class AccuracyCheck final : public Checker {
 public:
  void finish_call(AcceptedCall& accepted) override {
    for (const auto& [output, judged] : accepted.judgement.get().outputs) {
      std::optional<Check> check = accuracy_check(output, judged, accepted.grade());
      if (check && check->status == Status::fail)
        check->message += note_on_narrowing(accepted.baseline, output);
      if (check) accepted.findings().record(*check);
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::accuracy() { return std::make_unique<AccuracyCheck>(); }

}  // namespace conformance
