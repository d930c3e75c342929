// How a built-in kernel file adds its operators to the plugin of its build.
#pragma once

#include <conformance/kernel.cuh>
#include <vector>

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr std::uint32_t every_promise =
    CONFORMANCE_PROMISE_BATCH_INVARIANT | CONFORMANCE_PROMISE_ALIGNMENT_INVARIANT |
    CONFORMANCE_PROMISE_IN_PLACE | CONFORMANCE_PROMISE_GRAPH_CAPTURE | CONFORMANCE_PROMISE_MATCHES_UNFUSED |
    CONFORMANCE_PROMISE_NO_OPTIONAL_REFUSAL;

std::vector<const ConformanceOperator*>& builtin_operators();

/// Define one at namespace scope per operator.
template <void (*Run)(const CallView&)>
class Builtin {
 public:
  explicit Builtin(const char* id, std::size_t (*workspace_bytes)(const ConformanceCall*) = nullptr)
      : description_(describe_operator<Run>(id, every_promise)) {
    description_.workspace_bytes = workspace_bytes;
    builtin_operators().push_back(&description_);
  }

 private:
  ConformanceOperator description_;
};

}  // namespace conformance::inline CONFORMANCE_BUILD
