/* The C interface between the harness and an implementation under test.
 *
 * A change to the layout of a structure here or in emulator.h raises CONFORMANCE_ABI_VERSION. The harness
 * refuses a plugin of another version, and says to build it again. */
#ifndef CONFORMANCE_PLUGIN_H
#define CONFORMANCE_PLUGIN_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CONFORMANCE_ABI_VERSION 1

/* What a call answers. All but OK come with a message. */
enum {
  CONFORMANCE_OK = 0,
  CONFORMANCE_REJECTED = 1,    /* The call breaks the contract. Nothing may have been written. */
  CONFORMANCE_UNSUPPORTED = 2, /* The call is valid, but this implementation cannot do it. */
  CONFORMANCE_ERROR = 3
};

/* Where a plugin's kernels run. */
enum {
  CONFORMANCE_TARGET_CUDA = 1,
  CONFORMANCE_TARGET_EMULATOR = 2,
  CONFORMANCE_TARGET_CPU = 3 /* Ordinary code on host memory, which is done when its call returns. */
};

/* Bits of ConformanceOperator.dtypes: the types taken for the contract's T. */
enum {
  CONFORMANCE_FLOAT32 = 1 << 0,
  CONFORMANCE_FLOAT16 = 1 << 1,
  CONFORMANCE_BFLOAT16 = 1 << 2,
  CONFORMANCE_ALL_FLOATS = 7
};

/* Bits of ConformanceOperator.promises. A promise that is made and broken fails the case. */
enum {
  CONFORMANCE_PROMISE_BATCH_INVARIANT = 1 << 0,     /* A row alone has the bits it has in a batch. */
  CONFORMANCE_PROMISE_ALIGNMENT_INVARIANT = 1 << 1, /* Bits do not depend on where tensors lie. */
  CONFORMANCE_PROMISE_IN_PLACE = 1 << 2,            /* An output may be its matching input's buffer. */
  CONFORMANCE_PROMISE_GRAPH_CAPTURE = 1 << 3,       /* A call can be captured and replayed. */
  CONFORMANCE_PROMISE_MATCHES_UNFUSED = 1 << 4,     /* Bits equal those of the plugin's float32 chain. */
  CONFORMANCE_PROMISE_NO_OPTIONAL_REFUSAL = 1 << 5, /* Calls that may be refused are answered. */
  CONFORMANCE_PROMISE_STRIDED = 1 << 6 /* It follows a tensor's strides, or answers unsupported. */
};

enum { CONFORMANCE_ATTRIBUTE_INT = 0, CONFORMANCE_ATTRIBUTE_FLOAT = 1, CONFORMANCE_ATTRIBUTE_STRING = 2 };

typedef struct ConformanceAttribute {
  const char* name;
  int32_t kind;
  int64_t int_value;
  double float_value; /* Exactly representable in float32. */
  const char* string_value;
} ConformanceAttribute;

/* Dense and row-major if strides is null, as it always is without the promise STRIDED. byte_offset is 0. */
typedef struct ConformanceTensor {
  const char* name;
  DLTensor tensor;
} ConformanceTensor;

/* Absent optional tensors are left out. Attributes include their defaults. */
typedef struct ConformanceCall {
  size_t struct_size;
  const char* op;
  const ConformanceAttribute* attributes;
  size_t attribute_count;
  const ConformanceTensor* inputs;
  size_t input_count;
  const ConformanceTensor* outputs;
  size_t output_count;
  void* workspace; /* Aligned to 256 bytes; its contents on entry are arbitrary. */
  size_t workspace_bytes;
  void* stream; /* A cudaStream_t. All work goes on it. */
  char* message;
  size_t message_capacity;
} ConformanceCall;

typedef struct ConformanceOperator {
  size_t struct_size;
  const char* id;
  uint32_t dtypes;
  uint32_t alignment; /* Bytes that every tensor must be aligned to: a power of two up to 256, or 0. */
  uint32_t promises;
  int32_t (*run)(const ConformanceCall* call);
  /* May be null. Sees shapes and attributes only, invalid ones included. */
  size_t (*workspace_bytes)(const ConformanceCall* call);
  /* May be null. The grade that its values are held to, such as "tensor_core", unless --precision says. */
  const char* grade;
  /* May be null. The optional parts of its contract that it has, such as "mixed_precision", between spaces.
   */
  const char* features;
} ConformanceOperator;

typedef struct ConformancePlugin {
  uint32_t abi_version;
  uint32_t target;
  size_t struct_size;
  const char* name;
  const ConformanceOperator* const* operators;
  size_t operator_count;
  const char* version; /* May be null. Shown in reports. */
  /* May be null. Runs a whole program, with the attributes "nodes" (JSON) and "optimise" (0 or 1), and leaves
   * in the message what its optimiser changed. docs/reference/plugins.md has the form. */
  const ConformanceOperator* programs;
} ConformancePlugin;

typedef struct ConformanceHost {
  uint32_t abi_version;
  size_t struct_size;
  const struct ConformanceEmulator* emulator; /* See emulator.h. */
} ConformanceHost;

/* The one symbol that a plugin exports. Both structures live as long as the process. */
__attribute__((visibility("default"))) const ConformancePlugin* conformance_plugin(
    const ConformanceHost* host);

#ifdef __cplusplus
}
#endif

#endif
