#pragma once

/// Builds a function once for each width of vector instructions, and takes the widest that the processor has
/// when the program starts. Nothing is contracted or reassociated, so every version gives the same bits.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__)
#define CONFORMANCE_VECTORISED \
  __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), flatten))
#else
#define CONFORMANCE_VECTORISED
#endif
