#include "device/runtime/gpu_presence.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

namespace conformance {

bool has_nvidia_gpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  // A list that starts with neither a number nor a GPU's name hides them all on purpose.
  if (visible != nullptr && std::string_view(visible).find_first_of("0123456789GM") != 0) return false;
  for (int number = 0; number < 64; ++number) {
    // EPERM is a scheduler's control group keeping another job's GPU. EACCES is only a missing permission.
    if (access(("/dev/nvidia" + std::to_string(number)).c_str(), R_OK) == 0 || errno == EACCES) return true;
  }
  return false;
}

}  // namespace conformance
