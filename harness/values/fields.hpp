#pragma once

#include "reference/model/operator.hpp"

namespace conformance {

/// Replaces each result that has fields with one tensor per field, and tells `split` of their rows.
void split_into_fields(const Operator& op, const Call& call, Tensors& results, RowSplit& split);

}  // namespace conformance
