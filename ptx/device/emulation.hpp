// The library's side of conformance-emulate.
#pragma once

#include <string>

namespace conformance::ptx {

class Device;

namespace emulation {

/// These do nothing outside conformance-emulate.
void set_up(Device& device);
/// For a part of the program that cannot run here, while the rest can.
void note_left_out(const std::string& what);

}  // namespace emulation
}  // namespace conformance::ptx
