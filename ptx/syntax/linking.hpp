// Separate compilation: makes one module of those of several source files.
#pragma once

#include "ptx/syntax/module.hpp"

namespace conformance::ptx {

/// A statement that uses a variable which none of them defines is left with only its name.
Module link_modules(std::vector<Module> parts);

}  // namespace conformance::ptx
