// conformance-compare is written in Python. This finds it, as an installed copy or in a checkout.
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "harness/support/bundled.hpp"
#include "harness/support/process.hpp"

int main(int argc, char** argv) try {
  std::vector<std::string> words = conformance::python_command("conformance.comparison");
  words.push_back(conformance::own_executable().replace_filename("conformance-run"));
  words.insert(words.end(), argv + 1, argv + argc);
  execvp(words[0].c_str(), conformance::argument_vector(words).data());
  throw std::runtime_error("cannot start " + words[0] + ": " + std::strerror(errno));
} catch (const std::exception& error) {
  std::fprintf(stderr, "conformance-compare: %s\n", error.what());
  return 2;
}
