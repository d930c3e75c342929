// Every element of the first run's results must lie within its bounds.
#include "harness/check/table.hpp"
#include "harness/values/value_findings.hpp"

namespace conformance {
namespace {

class Values final : public Checker {
 public:
  void after_first_answer(const CallContext& context, const Answer& /*answer*/) override {
    place_ = context.findings().checks().size();
  }

  // The judgement may be ready only now, but a reader wants it ahead of what the later runs found.
  void finish_call(AcceptedCall& accepted) override {
    for (const auto& [output, judged] : accepted.judgement.get().outputs) {
      Check check = checks_of(output, judged, accepted.grade()).front();
      if (check.status == Status::fail) check.message += note_on_narrowing(accepted.baseline, output);
      place_ = accepted.findings().record_at(place_, std::move(check));
    }
  }

 private:
  std::size_t place_ = 0;
};

}  // namespace

std::unique_ptr<Checker> checks::values() { return std::make_unique<Values>(); }

}  // namespace conformance
