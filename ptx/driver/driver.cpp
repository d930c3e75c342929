// Takes the place of CUDA's driver under conformance-emulate. Whatever reaches a GPU without the shared
// runtime comes through here: cuBLAS, a static runtime, the driver API. None of it can run, and so it is
// named.
extern "C" int conformance_ptx_driver_is_called();

#define FUNCTION(name) \
  extern "C" [[gnu::visibility("default")]] int name() { return conformance_ptx_driver_is_called(); }
#include "ptx/driver/functions.def"
