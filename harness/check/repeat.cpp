// The same run again must give the same bits.
#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class Repeat final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    check_variation(accepted, {"repeat", "that repeats the first"});
  }
};

}  // namespace

std::unique_ptr<Checker> checks::repeat() { return std::make_unique<Repeat>(); }

}  // namespace conformance
