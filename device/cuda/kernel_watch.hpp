// A plugin has a CUDA runtime of its own, so only the driver knows its kernels and sees their launches.
#pragma once

#include <set>
#include <string>

#include "device/runtime/runtime.hpp"

namespace conformance::cuda {

/// See Runtime::watch_kernels. It needs CUPTI, which one tool at a time can have.
std::set<std::string> watch_kernels(const std::string& plugin);
std::set<std::string> take_launched_kernels();

/// See Runtime::await_launch. It needs CUPTI too.
void await_launch(const std::string& ignored);
bool has_launched();
Runtime::LaunchCounts count_launches();

}  // namespace conformance::cuda
