// Which experts a row of mtp_moe may go to, and with what weights.
#pragma once

#include <span>
#include <vector>

#include "reference/numbers/bounded.hpp"

namespace conformance::moe {

struct Route {
  std::vector<std::int64_t> experts;
  Bounded weights;  ///< One row.
};

/// `logits` is one row. Where probabilities tie within their bounds several choices are right, so `proposed`
/// is taken if it is one of them.
Route route(const Bounded& logits, std::int64_t top_k, std::span<const std::int64_t> proposed);

}  // namespace conformance::moe
