#pragma once

namespace conformance {

/// Whether this process has been given an NVIDIA GPU, whatever the state of its driver.
bool has_nvidia_gpu();

}  // namespace conformance
