// An output must not err much more than a plain evaluation does. This sees what a wide bound lets through.
#include "harness/check/table.hpp"
#include "harness/values/value_findings.hpp"

namespace conformance {
namespace {

class AccuracyCheck final : public Checker {
 public:
  void finish_call(AcceptedCall& accepted) override {
    for (const auto& [output, judged] : accepted.judgement.get().outputs) {
      for (Check& check : checks_of(output, judged, accepted.grade())) {
        if (check.name == "values") continue;
        if (check.status == Status::fail) check.message += note_on_narrowing(accepted.baseline, output);
        accepted.findings().record(std::move(check));
      }
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::accuracy() { return std::make_unique<AccuracyCheck>(); }

}  // namespace conformance
