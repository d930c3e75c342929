// Reaches the Python process that traces references. python/conformance/tracing/server.py is the other side.
#pragma once

#include <string>
#include <vector>

namespace conformance {

/// Unless the environment names one already, as it does for workers. Throws UsageError.
void start_tracer(const std::vector<std::string>& files);

/// Both are MessagePack. Throws UsageError.
std::string ask_tracer(const std::string& question);

}  // namespace conformance
