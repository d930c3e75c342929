// Test kernels that are plain and right until the variable CONFORMANCE_VARIANT names one change to them.
// Most changes are faults; the rest are controls, which compute differently and must pass.
#pragma once

#include <conformance/kernel.cuh>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace variants {

using namespace conformance;

/// A name as a number, so that a kernel can take it and compare it.
using Variant = std::uint32_t;

__host__ __device__ constexpr Variant operator""_v(const char* name, std::size_t length) {
  Variant hash = 2166136261U;
  for (std::size_t i = 0; i < length; ++i) hash = (hash ^ static_cast<unsigned char>(name[i])) * 16777619U;
  return hash;
}

inline std::string_view chosen_name() {
  const char* given = std::getenv("CONFORMANCE_VARIANT");
  return given != nullptr && *given != '\0' ? given : "plain";
}

inline Variant chosen() { return operator""_v(chosen_name().data(), chosen_name().size()); }

inline std::vector<ConformanceOperator*>& operators() {
  static std::vector<ConformanceOperator*> all;
  return all;
}

inline constexpr std::uint32_t usual_promises =
    CONFORMANCE_PROMISE_BATCH_INVARIANT | CONFORMANCE_PROMISE_ALIGNMENT_INVARIANT |
    CONFORMANCE_PROMISE_IN_PLACE | CONFORMANCE_PROMISE_GRAPH_CAPTURE | CONFORMANCE_PROMISE_MATCHES_UNFUSED;

/// For a fused kernel whose formulas are not those of the primitives here.
inline constexpr std::uint32_t promises_of_its_own = usual_promises & ~CONFORMANCE_PROMISE_MATCHES_UNFUSED;

struct Registration {
  explicit Registration(const ConformanceOperator& op) : description(op) {
    operators().push_back(&description);
  }
  mutable ConformanceOperator description;
};

template <std::size_t (*Bytes)(const CallView&)>
ConformanceOperator with_workspace(ConformanceOperator op) {
  op.workspace_bytes = workspace_entry<Bytes>;
  return op;
}

inline ConformanceOperator with_features(const char* features, ConformanceOperator op) {
  op.features = features;
  return op;
}

inline constexpr unsigned block_size = 128;

inline LaunchShape thread_per_item(std::int64_t count, void* stream) {
  return {.grid = static_cast<unsigned>((count + block_size - 1) / block_size),
          .block = block_size,
          .stream = stream};
}

__device__ inline std::int64_t global_thread() { return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

/// Under `fault`, only the low `bits` of an offset, so that an earlier element is read.
__device__ inline std::int64_t wrapped(Variant variant, Variant fault, std::int64_t offset, int bits = 31) {
  return variant == fault ? offset % (std::int64_t{1} << bits) : offset;
}

/// A load that the compiler keeps although its value is dropped.
template <class T>
__device__ void touch(const T* address) {
  const std::uint16_t dropped = *reinterpret_cast<const volatile std::uint16_t*>(address);
  static_cast<void>(dropped);
}

template <class T>
__device__ float rounded_as(float x) {
  return to_float(from_float<T>(x));
}

}  // namespace variants
