#include "reference/operators/rotation.hpp"

#include <array>

namespace conformance {
namespace {

std::int64_t rows_of(const Tensor& table) {
  return element_count({table.shape.begin(), table.shape.end() - 1});
}

}  // namespace

RotaryTables::RotaryTables(Tensor cos, Tensor sin, bool interleaved)
    : cos_(std::move(cos)),
      sin_(std::move(sin)),
      interleaved_(interleaved),
      pairs_(cos_.shape.back()),
      positions_(std::min(rows_of(cos_), rows_of(sin_))) {}

void RotaryTables::rotate(const Evaluation& evaluation, std::int64_t position, Bounded& vectors,
                          TokenHeads heads) const {
  if (!holds(position)) return;
  const Arithmetic& rules = evaluation.rules();
  const Bounded cos = evaluation.load(cos_.view({pairs_}, position * pairs_), pairs_);
  const Bounded sin = evaluation.load(sin_.view({pairs_}, position * pairs_), pairs_);
  const auto times = [&](Bound x, Bound factor) { return rules.product(std::array{rules.load(x), factor}); };
  for (std::int64_t head = 0; head < heads.count; ++head) {
    const std::int64_t start = (heads.first + head * heads.stride) * vectors.columns();
    for (std::int64_t i = 0; i < pairs_; ++i) {
      const std::int64_t u = start + (interleaved_ ? 2 * i : i);
      const std::int64_t v = u + (interleaved_ ? 1 : pairs_);
      const Bound x_u = vectors[u];
      const Bound x_v = vectors[v];
      vectors.set(u, rules.add(times(x_u, cos[i]), times({-x_v.value, x_v.radius}, sin[i])));
      vectors.set(v, rules.add(times(x_v, cos[i]), times(x_u, sin[i])));
    }
  }
}

std::int64_t offset_position(std::int64_t base, std::int64_t offset) {
  std::int64_t position = 0;
  return __builtin_add_overflow(base, offset, &position) ? -1 : position;
}

}  // namespace conformance
