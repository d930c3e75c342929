// How conformance-emulate and the library in the program that it runs tell each other things.
#pragma once

namespace conformance::ptx {

class Device;

namespace emulation {

// Variables of the environment.
/// A file to which every process appends one `Event` at a time.
inline constexpr const char* log = "CONFORMANCE_EMULATE_LOG";
inline constexpr const char* timeout = "CONFORMANCE_EMULATE_TIMEOUT";
/// If it is set, races in global memory are not looked for.
inline constexpr const char* threads = "CONFORMANCE_EMULATE_THREADS";

enum Event : char { launched = 'L', finding = 'F', cannot_judge = 'U' };

/// Does nothing outside conformance-emulate.
void set_up(Device& device);

}  // namespace emulation

inline constexpr const char* no_kernels_registered =
    "none of its kernels has reached the PTX interpreter. Link it with -cudart shared (in CMake, "
    "CUDA_RUNTIME_LIBRARY Shared): nothing can take the place of CUDA's static runtime, which is nvcc's "
    "default";

}  // namespace conformance::ptx
