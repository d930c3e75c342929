/* The C interface between the harness and operators that are defined outside it. Authors use reference.hpp,
 * which implements it.
 *
 * The harness asks questions by name and gets records back. A library has its own copy of the arithmetic. A
 * change to a question or a record raises the version, and a library answers no question of another one. */
#ifndef CONFORMANCE_REFERENCE_H
#define CONFORMANCE_REFERENCE_H

#include <conformance/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CONFORMANCE_REFERENCE_ABI_VERSION 1

/* It need only live until `emit` returns. reference/outside/answers.cpp says what each kind holds. */
typedef struct ConformanceRecord {
  const char* kind;
  const char* name;
  const char* text;
  const int64_t* integers;
  size_t integer_count;
  const double* reals;
  size_t real_count;
} ConformanceRecord;

typedef struct ConformanceQuestion {
  size_t struct_size;
  uint32_t abi_version;
  const char* what;
  /* Its inputs' data are handles for `read`, or null while their contents are not known. */
  const ConformanceCall* call;
  const char* output;
  int64_t number;
  void (*read)(const void* handle, size_t offset, size_t bytes, void* to);
  void (*emit)(void* context, const ConformanceRecord* record);
  void* context;
} ConformanceQuestion;

/* The one symbol that the library exports. Any answer but OK comes with a record of the kind "message". May
 * be called from several threads. */
__attribute__((visibility("default"))) int32_t conformance_reference(const ConformanceQuestion* question);

#ifdef __cplusplus
}
#endif

#endif
