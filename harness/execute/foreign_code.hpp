// The implementation shares this process, and may change its floating-point mode or fork it.
#pragma once

#include <sys/types.h>

namespace conformance {

/// While one exists, this thread has the floating-point mode that the implementation last left, so that it
/// computes as it would in a program of its own. Afterwards the harness has the default mode again. A forked
/// copy of the process that returns to the harness ends there.
class ImplementationScope {
 public:
  ImplementationScope();
  ImplementationScope(const ImplementationScope&) = delete;
  ImplementationScope& operator=(const ImplementationScope&) = delete;
  ~ImplementationScope();

 private:
  pid_t process_;
};

/// Round to nearest, keep subnormals, trap nothing.
void use_default_float_mode();

}  // namespace conformance
