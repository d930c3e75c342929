/* The services that the harness gives to kernels built for the emulator. Kernels reach them through
 * kernel.cuh; the table is C so that a plugin links against nothing. */
#ifndef CONFORMANCE_EMULATOR_H
#define CONFORMANCE_EMULATOR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ConformanceDim3 {
  uint32_t x, y, z;
} ConformanceDim3;

typedef struct ConformanceThread {
  ConformanceDim3 thread_index, block_index, block_dim, grid_dim;
  uint32_t lane;
} ConformanceThread;

typedef struct ConformanceLaunch {
  size_t struct_size;
  ConformanceDim3 grid, block;
  size_t shared_bytes;
  void* stream;
  void (*run_thread)(const void* arguments);
  void (*release)(void* arguments); /* Called once, also when the launch is refused. */
  void* arguments;
  const void* kernel;
  int early_start;
} ConformanceLaunch;

typedef struct ConformanceExchange {
  uint64_t value;  /* What the source lane offered. */
  uint32_t ballot; /* The lanes that offered a nonzero value. */
} ConformanceExchange;

typedef struct ConformanceEmulator {
  size_t struct_size;
  const ConformanceThread* thread; /* Always describes the running thread. */
  uint32_t multiprocessors;
  /* Null, or which of CUDA's limits the launch breaks. */
  const char* (*launch)(const ConformanceLaunch* launch);
  void (*memset_async)(void* address, int byte, size_t bytes, void* stream);
  /* Returns how many threads passed a nonzero predicate. */
  uint32_t (*barrier)(const char* file, int line, int predicate);
  ConformanceExchange (*exchange)(uint32_t mask, uint64_t value, uint32_t source_lane);
  /* One array per key and block; the null key is the launch's dynamic shared memory. */
  void* (*shared)(const void* key, const char* name, size_t bytes, size_t alignment);
  /* These two end the launch and do not return. */
  void (*misaligned)(const void* address, size_t alignment);
  void (*trap)(void);
  /* Waits for the stream, then copies to the host. Returns 0, having done neither, during a capture. */
  int (*read_back)(void* to, const void* from, size_t bytes, void* stream);
  /* As `exchange`, for lanes that must all be in the named intrinsic. `width` is that of a shuffle, or 32. */
  ConformanceExchange (*named_exchange)(const char* intrinsic, int width, uint32_t mask, uint64_t value,
                                        uint32_t source_lane);
  /* What a kernel is to be given for a pointer argument: the same, unless it points to the host's memory. */
  const void* (*kernel_argument)(const void* pointer);
  void (*await_predecessor)(void);
  void (*wait_for_stream)(void* waiter, void* awaited);
  void* (*allocate)(size_t bytes);
  void (*deallocate)(void* address);
} ConformanceEmulator;

#ifdef __cplusplus
}
#endif

#endif
