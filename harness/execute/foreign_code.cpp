#include "harness/execute/foreign_code.hpp"

#include <unistd.h>

#include <cfenv>
#include <cstdlib>
#include <optional>

namespace conformance {
namespace {
std::optional<std::fenv_t> implementation_mode;
}

ImplementationScope::ImplementationScope() : process_(getpid()) {
  if (implementation_mode) std::fesetenv(&*implementation_mode);
}

ImplementationScope::~ImplementationScope() {
  if (getpid() != process_) std::_Exit(0);
  std::fegetenv(&implementation_mode.emplace());
  use_default_float_mode();
}

void use_default_float_mode() { std::fesetenv(FE_DFL_ENV); }

}  // namespace conformance
