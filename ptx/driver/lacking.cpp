// Every function of the real driver resolves. One that no other file defines says that it is lacking.
#include "ptx/cudart/api.hpp"

#define FUNCTION(name)                                                                   \
  extern "C" [[gnu::visibility("default"), gnu::weak]] conformance::ptx::Status name() { \
    return conformance::ptx::lacking(#name);                                             \
  }
#include "ptx/driver/functions.def"
