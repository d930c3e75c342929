// The one header for an operator that is defined outside the project. Derive from Operator, write the formula
// with Bounded, call register_operator, and build with conformance_add_reference.
#pragma once

#include "reference/model/evaluation.hpp"
#include "reference/model/operator.hpp"
