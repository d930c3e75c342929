// The implementation `tensor_core`. A call that its kernels do not take goes to the built-in ones.
#pragma once

#include "device/kernels/registry.cuh"

namespace conformance::inline CONFORMANCE_BUILD::tensor_core {

std::vector<const ConformanceOperator*>& operators();

/// Which kernel runs depends on the batch and on alignment, and so do the bits.
inline BuiltinTraits traits(const char* features) {
  return {.features = features,
          .promises = CONFORMANCE_PROMISE_IN_PLACE | CONFORMANCE_PROMISE_GRAPH_CAPTURE |
                      CONFORMANCE_PROMISE_NO_OPTIONAL_REFUSAL | CONFORMANCE_PROMISE_STRIDED,
          .grade = "tensor_core",
          .listed_in = operators};
}

/// The most shared memory that a block can have on this GPU.
std::size_t shared_memory_limit();

/// Calls `visit(T{})` for a 16-bit type.
template <class Visitor>
void dispatch_narrow(DType dtype, Visitor visit) {
  dtype == DType::float16 ? visit(__half{}) : visit(__nv_bfloat16{});
}

inline bool is_narrow(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

}  // namespace conformance::inline CONFORMANCE_BUILD::tensor_core
