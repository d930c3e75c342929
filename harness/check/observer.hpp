// Replays a case from a graph while the host polls a mapped tensor, never synchronising the stream. Whenever
// a record's sequence word takes its next value, the rest of that record must already be final.
#pragma once

#include "harness/case/case.hpp"
#include "harness/check/findings.hpp"
#include "harness/check/session.hpp"

namespace conformance {

void check_observer(Session& session, Findings& findings, const Case& item, const ObserverSpec& spec);

}  // namespace conformance
