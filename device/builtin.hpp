// The built-in kernels, as the two plugins that the harness sees.
#pragma once

#include <conformance/plugin.h>

namespace conformance {

const ConformancePlugin* builtin_emulator_plugin(const ConformanceHost* host);
/// Defined only in builds with the CUDA Toolkit.
const ConformancePlugin* builtin_cuda_plugin(const ConformanceHost* host);

}  // namespace conformance
