#pragma once

namespace conformance {

/// All of conformance-run. Returns its exit code.
int run_command(int argc, char** argv);

}  // namespace conformance
