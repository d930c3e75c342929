// Starts a program that is written in Python, which it finds as an installed copy or in a checkout.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "harness/support/bundled.hpp"
#include "harness/support/process.hpp"

int main(int argc, char** argv) try {
  // So that it uses the programs of this build.
  setenv("CONFORMANCE_BUILD_DIR", conformance::own_executable().parent_path().c_str(), 1);
  std::vector<std::string> words = conformance::python_command(PYTHON_MODULE);
  words.insert(words.end(), argv + 1, argv + argc);
  execvp(words[0].c_str(), conformance::argument_vector(words).data());
  throw std::runtime_error("cannot start " + words[0] + ": " + std::strerror(errno));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
  return 2;
}
