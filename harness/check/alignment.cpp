// Each tensor in turn is aligned no further than the implementation asks.
#include <fmt/core.h>

#include "harness/check/table.hpp"
#include "harness/procedure/variation.hpp"

namespace conformance {
namespace {

class Alignment final : public Checker {
 public:
  void after_acceptance(AcceptedCall& accepted) override {
    for (const GuardedBuffer& buffer : accepted.runner->buffers()) {
      if (buffer.role == GuardedBuffer::Role::workspace || buffer.bytes() == 0 || !buffer.region) continue;
      check_variation(
          accepted,
          {"alignment", fmt::format("with {} aligned to {} bytes only", buffer.name, buffer.alignment),
           Placement::misaligned, buffer.name},
          unless_promised(accepted, CONFORMANCE_PROMISE_ALIGNMENT_INVARIANT));
    }
  }
};

}  // namespace

std::unique_ptr<Checker> checks::alignment() { return std::make_unique<Alignment>(); }

}  // namespace conformance
