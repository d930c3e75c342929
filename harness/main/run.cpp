#include "harness/cli/command.hpp"

int main(int argc, char** argv) { return conformance::run_command(argc, argv); }
