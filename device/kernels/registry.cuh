// How a built-in kernel file adds its operators to the plugin of its build.
#pragma once

#include <conformance/kernel.cuh>
#include <vector>

#include "device/kernels/dense_call.cuh"

namespace conformance::inline CONFORMANCE_BUILD {

inline constexpr std::uint32_t every_promise =
    CONFORMANCE_PROMISE_BATCH_INVARIANT | CONFORMANCE_PROMISE_ALIGNMENT_INVARIANT |
    CONFORMANCE_PROMISE_IN_PLACE | CONFORMANCE_PROMISE_GRAPH_CAPTURE | CONFORMANCE_PROMISE_MATCHES_UNFUSED |
    CONFORMANCE_PROMISE_NO_OPTIONAL_REFUSAL | CONFORMANCE_PROMISE_STRIDED;

std::vector<const ConformanceOperator*>& builtin_operators();

struct BuiltinTraits {
  const char* features = nullptr;
  bool updates_inputs = false;
  std::uint32_t promises = every_promise;
  const char* grade = nullptr;
  std::vector<const ConformanceOperator*>& (*listed_in)() = builtin_operators;
};

inline std::size_t no_workspace(const CallView& /*call*/) { return 0; }

/// Define one at namespace scope per operator. Both functions see dense tensors only.
template <void (*Run)(const CallView&), std::size_t (*WorkspaceBytes)(const CallView&) = no_workspace>
class Builtin {
 public:
  explicit Builtin(const char* id, BuiltinTraits traits = {})
      : description_(describe_operator<run>(id, traits.promises)) {
    description_.workspace_bytes = workspace_entry<workspace_bytes>;
    description_.features = traits.features;
    description_.grade = traits.grade;
    updates_inputs = traits.updates_inputs;
    traits.listed_in().push_back(&description_);
  }

 private:
  static void run(const CallView& call) {
    if (!DenseCall::is_needed(call.raw())) return Run(call);
    const DenseCall dense(call.raw());
    dense.copy_in();
    Run(CallView(dense.call()));
    dense.copy_out(updates_inputs);
  }

  static std::size_t workspace_bytes(const CallView& call) {
    const std::size_t copies = DenseCall::is_needed(call.raw()) ? DenseCall(call.raw()).copy_bytes() : 0;
    try {
      return copies + WorkspaceBytes(call);
    } catch (const Rejected&) {
      return copies;  // They are made before the call is refused.
    }
  }

  static inline bool updates_inputs = false;
  ConformanceOperator description_;
};

}  // namespace conformance::inline CONFORMANCE_BUILD
