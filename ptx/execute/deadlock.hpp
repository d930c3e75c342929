#pragma once

#include "ptx/machine/cluster.hpp"

namespace conformance::ptx {

/// For a cluster in which no thread will ever move again. The finding says who waits for what.
[[noreturn]] void fail_as_deadlocked(const Cluster& cluster);

}  // namespace conformance::ptx
