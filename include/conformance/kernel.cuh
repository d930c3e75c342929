// The one header that a kernel includes to build both for CUDA (nvcc) and for the emulator (a host compiler).
//
// Everything lives in an inline namespace named after the build. A template that both builds instantiate
// would otherwise be one weak symbol, and the linker would silently keep a single version of it.
#pragma once

#ifdef __CUDACC__
#define CONFORMANCE_BUILD cuda_build
#include <conformance/kernel/cuda.cuh>
#else
#define CONFORMANCE_BUILD emulator_build
#include <conformance/kernel/emulated.hpp>
#endif

#include <conformance/kernel/pack.cuh>
#include <conformance/plugin.hpp>

namespace conformance::inline CONFORMANCE_BUILD {

/// Calls `visit(T{})` with the C++ type of `dtype`. Any type but the three floats rejects the call.
template <class Visitor>
void dispatch_float(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::float32:
      return visit(float{});
    case DType::float16:
      return visit(__half{});
    case DType::bfloat16:
      return visit(__nv_bfloat16{});
    default:
      throw Rejected("the element type must be float32, float16 or bfloat16");
  }
}

/// What `conformance_plugin` returns. `operators` must outlive the process's use of the plugin.
inline ConformancePlugin describe_plugin(const ConformanceHost* host, const char* name,
                                         const std::vector<const ConformanceOperator*>& operators) {
  return {CONFORMANCE_ABI_VERSION,
          attach_to(*host),
          sizeof(ConformancePlugin),
          name,
          operators.data(),
          operators.size(),
          nullptr,
          nullptr};
}

}  // namespace conformance::inline CONFORMANCE_BUILD

/// Defines `conformance_plugin` for a name and its operators, each a `ConformanceOperator`.
#define CONFORMANCE_PLUGIN(name, ...)                                                           \
  const ConformancePlugin* conformance_plugin(const ConformanceHost* host) {                    \
    static const ConformanceOperator described[] = {__VA_ARGS__};                               \
    static std::vector<const ConformanceOperator*> listed;                                      \
    listed.clear();                                                                             \
    for (const ConformanceOperator& op : described) listed.push_back(&op);                      \
    static const ConformancePlugin plugin = ::conformance::describe_plugin(host, name, listed); \
    return &plugin;                                                                             \
  }
