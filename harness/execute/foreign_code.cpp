#include "harness/execute/foreign_code.hpp"

#include <pthread.h>

#include <cfenv>
#include <cstdlib>
#include <optional>

namespace conformance {
namespace {
std::optional<std::fenv_t> implementation_mode;

/// How many forks lie between the first process and this one. Where system calls are slow, as in a sandbox,
/// getpid would cost more than a launch.
unsigned generation() {
  static unsigned forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

}  // namespace

ImplementationScope::ImplementationScope() : generation_(generation()) {
  if (implementation_mode) std::fesetenv(&*implementation_mode);
}

ImplementationScope::~ImplementationScope() {
  if (generation() != generation_) std::_Exit(0);
  std::fegetenv(&implementation_mode.emplace());
  use_default_float_mode();
}

void use_default_float_mode() { std::fesetenv(FE_DFL_ENV); }

}  // namespace conformance
