// Declarations of variables and parameters.
#pragma once

#include "ptx/syntax/lexer.hpp"

namespace conformance::ptx {

/// All that follows the state space, up to a comma, semicolon or parenthesis. Those after a comma share all
/// but the name.
std::vector<Variable> parse_variables(Lexer& lexer, Space space, bool is_only_one);

}  // namespace conformance::ptx
