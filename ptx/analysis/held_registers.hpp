#pragma once

#include "ptx/syntax/module.hpp"

namespace conformance::ptx {

/// The registers that wgmma works on, and those to which they are moved. Each gets the next number of
/// `count`.
std::map<std::uint32_t, std::uint32_t> number_held_registers(const Function& function, std::uint32_t& count);

}  // namespace conformance::ptx
