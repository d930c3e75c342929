// Runs an accepted call under other conditions, and compares the results with its first run's.
#pragma once

#include "harness/procedure/context.hpp"

namespace conformance {

/// What follows if a variation gives other bits than the first run.
enum class OtherBits : std::uint8_t { fail, must_be_within_bounds };

inline OtherBits unless_promised(const CallContext& context, std::uint32_t promise) {
  return context.promises(promise) ? OtherBits::fail : OtherBits::must_be_within_bounds;
}

/// The run's finding, which is not recorded yet, and what it saw.
struct Variation {
  Check finding;
  Observations seen;
};

Variation try_variation(AcceptedCall& accepted, RunConditions conditions,
                        OtherBits other_bits = OtherBits::fail);

/// Its finding is recorded, at the latest when the case's batch is finished.
void check_variation(AcceptedCall& accepted, RunConditions conditions,
                     OtherBits other_bits = OtherBits::fail);

/// The same for a call that is made from the accepted one, or without `resolved` for that one in new buffers.
/// It should give `baseline`. `then` takes the place of recording.
void check_other_call(AcceptedCall& accepted, std::optional<ResolvedCall> resolved, Tensors baseline,
                      RunConditions conditions, OtherBits other_bits,
                      std::function<void(const Variation&)> then = nullptr);

/// For a run whose inputs arrive late. It cannot pass unless they did.
void check_late_variation(AcceptedCall& accepted, const RunConditions& conditions);

}  // namespace conformance
