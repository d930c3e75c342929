// Which experts a row of mtp_moe may go to, and with what weights.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "reference/numbers/bounded.hpp"

namespace conformance::moe {

struct Route {
  std::vector<std::int64_t> experts;
  Bounded weights;  ///< One row.
};

struct Router {
  std::int64_t top_k;
  bool uses_sigmoid;
  /// One row. It counts for the choice of experts, and not for their weights.
  std::optional<Bounded> bias;

  /// `logits` is one row. Where scores tie within their bounds several choices are right, so `proposed` is
  /// taken if it is one of them.
  Route route(const Bounded& logits, std::span<const std::int64_t> proposed) const;

 private:
  bool is_valid(const Bounded& logits, const Bounded& ranks, std::span<const std::int64_t> experts) const;
};

}  // namespace conformance::moe
