// __launch_bounds__ for the emulator. The macro stands inside a kernel's declaration, where only an attribute
// can take a number, and `launch` has only the kernel's address. So the attribute puts four no-ops for each
// thread in front of the kernel's code, and `launch` counts them. The linker's own padding has fewer than
// four.
//
// __global__ leaves a mark too: a first instruction that does nothing, by which the harness finds a plugin's
// kernels.
#pragma once

#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__)
#define __global__ __attribute__((ms_hook_prologue))
#define CONFORMANCE_BOUND_NOPS(...) (::conformance::emulated_bound_nops(__VA_ARGS__))
#define __launch_bounds__(...) \
  __attribute__((              \
      patchable_function_entry(CONFORMANCE_BOUND_NOPS(__VA_ARGS__), CONFORMANCE_BOUND_NOPS(__VA_ARGS__))))

namespace conformance::inline emulator_build {

constexpr long emulated_bound_nops(long threads, long /*blocks*/ = 0, long /*cluster*/ = 0) {
  return 4 * threads;
}

#if __GNUC__ < 13
// GCC 12 ties a source's list of such functions to the first of them. This one is the same in every source,
// so GNU ld drops the lists that would refer to the copies of templates that it drops.
__attribute__((used, no_reorder, patchable_function_entry(1, 1))) inline void emulated_first_with_nops() {}
#endif

/// The most threads that a block of the kernel may have, or 0 if it does not say.
__attribute__((no_sanitize("address", "undefined"))) inline unsigned emulated_launch_bound(
    const void* kernel) {
  const auto* code = static_cast<const volatile unsigned char*>(kernel);
  while (code[-1] == 0xCC) --code;  // The filler that comes with the mark of __global__.
  unsigned nops = 0;
  while (*--code == 0x90) ++nops;
  return nops / 4;
}

}  // namespace conformance::inline emulator_build
#else
#define __global__
#define __launch_bounds__(...)

namespace conformance::inline emulator_build {
inline unsigned emulated_launch_bound(const void* /*kernel*/) { return 0; }
}  // namespace conformance::inline emulator_build
#endif
