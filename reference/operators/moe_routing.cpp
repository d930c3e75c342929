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

}  // namespace

bool Router::is_valid(const Bounded& logits, const Bounded& ranks,
                      std::span<const std::int64_t> experts) const {
  std::vector<bool> taken(static_cast<std::size_t>(ranks.size()));
  for (const std::int64_t chosen : experts) {
    if (chosen < 0 || chosen >= ranks.size() || taken[static_cast<std::size_t>(chosen)]) return false;
    taken[static_cast<std::size_t>(chosen)] = true;
    for (Eigen::Index other = 0; other < ranks.size(); ++other) {
      // Equal inputs tie in every evaluation, and no probability is below a certain zero. Ties go to the
      // lower index.
      const bool equal = logits[other].value == logits[chosen].value &&
                         (!bias || (*bias)[other].value == (*bias)[chosen].value);
      const bool wins_tie = other < chosen && (equal || (!bias && ranks[chosen].is_exact_zero()));
      if (!taken[static_cast<std::size_t>(other)] &&
          (wins_tie || ranks[other].low() > ranks[chosen].high())) {
        return false;
      }
    }
  }
  return true;
}

Route Router::route(const Bounded& logits, std::span<const std::int64_t> proposed) const {
  Route result{std::vector<std::int64_t>(static_cast<std::size_t>(logits.size())),
               Bounded(logits.rules, 1, top_k)};
  std::iota(result.experts.begin(), result.experts.end(), 0);
  if (!logits.value.allFinite() || (bias && !bias->value.allFinite())) {
    result.experts.resize(static_cast<std::size_t>(top_k));
    for (Eigen::Index j = 0; j < top_k; ++j) {
      result.weights.set(j, {std::numeric_limits<double>::quiet_NaN(), 0});
    }
    return result;
  }

  const Bounded p = uses_sigmoid ? sigmoid(logits) : probabilities(logits);
  const Bounded ranks = bias ? p + *bias : p;
  if (!proposed.empty() && is_valid(logits, ranks, proposed)) {
    result.experts.assign(proposed.begin(), proposed.end());
  } else {
    std::ranges::stable_sort(result.experts, std::greater(),
                             [&](std::int64_t expert) { return ranks[expert].value; });
    result.experts.resize(static_cast<std::size_t>(top_k));
  }
  for (Eigen::Index j = 0; j < top_k; ++j) {
    result.weights.set(j, p[result.experts[static_cast<std::size_t>(j)]]);
  }
  result.weights = round_to(DType::bfloat16, result.weights / row_sums(result.weights));
  return result;
}

}  // namespace conformance::moe
