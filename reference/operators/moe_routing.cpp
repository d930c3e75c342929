#include "reference/operators/moe_routing.hpp"

#include <algorithm>
#include <numeric>

namespace conformance::moe {
namespace {

/// Up to their common factor. The error of the normalising sum is the same in each, so it changes neither
/// their order nor their ratios.
Bounded probabilities(const Bounded& logits) {
  const Bounded exponentials =
      exp(logits + Bounded(logits.rules, logits.rules.load(-logits.value.maxCoeff())));
  return exponentials / Bounded(logits.rules, Bound{exponentials.value.sum(), 0});
}

bool is_valid(const Bounded& logits, const Bounded& p, std::span<const std::int64_t> experts) {
  std::vector<bool> taken(static_cast<std::size_t>(p.size()));
  for (const std::int64_t chosen : experts) {
    if (chosen < 0 || chosen >= p.size() || taken[static_cast<std::size_t>(chosen)]) return false;
    taken[static_cast<std::size_t>(chosen)] = true;
    for (Eigen::Index other = 0; other < p.size(); ++other) {
      // Equal logits tie in every evaluation, and nothing is below a certain zero. Ties go to the lower
      // index.
      const bool wins_tie =
          other < chosen && (logits[other].value == logits[chosen].value || p[chosen].is_exact_zero());
      if (!taken[static_cast<std::size_t>(other)] && (wins_tie || p[other].low() > p[chosen].high())) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

Route route(const Bounded& logits, std::int64_t top_k, std::span<const std::int64_t> proposed) {
  Route result{std::vector<std::int64_t>(static_cast<std::size_t>(logits.size())),
               Bounded(logits.rules, 1, top_k)};
  std::iota(result.experts.begin(), result.experts.end(), 0);
  if (!logits.value.allFinite()) {
    result.experts.resize(static_cast<std::size_t>(top_k));
    for (Eigen::Index j = 0; j < top_k; ++j) {
      result.weights.set(j, {std::numeric_limits<double>::quiet_NaN(), 0});
    }
    return result;
  }

  const Bounded p = probabilities(logits);
  if (!proposed.empty() && is_valid(logits, p, proposed)) {
    result.experts.assign(proposed.begin(), proposed.end());
  } else {
    std::ranges::stable_sort(result.experts, std::greater(),
                             [&](std::int64_t expert) { return p[expert].value; });
    result.experts.resize(static_cast<std::size_t>(top_k));
  }
  for (Eigen::Index j = 0; j < top_k; ++j) {
    result.weights.set(j, p[result.experts[static_cast<std::size_t>(j)]]);
  }
  result.weights = round_to(DType::bfloat16, result.weights / row_sums(result.weights));
  return result;
}

}  // namespace conformance::moe
