#include "ptx/device/architecture.hpp"

#include <algorithm>
#include <cstdlib>

#include "device/interpreted/library.hpp"

namespace conformance::ptx {

const Architecture& architecture_for(int number) {
  const auto later = std::ranges::upper_bound(architectures, number, {}, &Architecture::number);
  return later == architectures.begin() ? *later : *std::prev(later);
}

const Architecture* chosen_architecture() {
  const char* const name = std::getenv(architecture_variable);
  // Once, since a worker takes on the environment of each check.
  static const auto found = std::ranges::find_if(architectures, [&](const Architecture& own) {
    return name != nullptr && name == "sm_" + std::to_string(own.number);
  });
  return found != architectures.end() ? &*found : nullptr;
}

}  // namespace conformance::ptx
