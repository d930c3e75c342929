#include "harness/values/pools.hpp"

#include <cstring>
#include <mutex>

#include "harness/support/parallel.hpp"
#include "harness/values/tally.hpp"

namespace conformance {
namespace {

std::int64_t entry_size(const Shape& shape) { return element_count({shape.begin() + 1, shape.end()}); }

void place_in_pool(OutputJudgement& judged, const Pool& pool, const Shape& shape) {
  const auto entry = [&](std::int64_t gathered) { return *std::next(pool.used.begin(), gathered); };
  ErrorStats& stats = judged.stats;
  stats.shape = shape;
  stats.map.reset();
  if (stats.worst) stats.worst->index.front() = entry(stats.worst->index.front());
  for (Element& element : stats.next_worst) element.index.front() = entry(element.index.front());
  if (!judged.accuracy) return;
  std::int64_t& first = judged.accuracy->first;
  first = entry(first / entry_size(shape)) * entry_size(shape) + first % entry_size(shape);
}

std::vector<ElementRange> unused_pieces(const Pool& pool, const Shape& shape) {
  constexpr std::int64_t longest = 1 << 19;
  std::set<std::int64_t> ends = pool.used;
  ends.insert(shape.front());
  std::vector<ElementRange> pieces;
  std::int64_t first = 0;
  for (const std::int64_t entry : ends) {
    for (const std::int64_t end = entry * entry_size(shape); first < end; first += pieces.back().count)
      pieces.push_back({first, std::min(longest, end - first)});
    first += entry_size(shape);
  }
  return pieces;
}

ErrorStats compare_unused(const Pool& pool, const Tensor& before, const Tensor& after, int threads) {
  const std::vector<ElementRange> pieces = unused_pieces(pool, before.shape);
  Tally total;
  std::mutex mutex;
  parallel_for(std::ssize(pieces), threads, [&](std::int64_t i) {
    const ElementRange piece = pieces[static_cast<std::size_t>(i)];
    const Tensor given = before.view({piece.count}, piece.first).fetched();
    const Tensor left = after.view({piece.count}, piece.first).fetched();
    Tally part;
    part.stats.elements = part.stats.single_valued = part.stats.correctly_rounded = piece.count;
    if (std::memcmp(given.host_bytes().data(), left.host_bytes().data(), left.bytes()) != 0)
      part = tally_exactly(given, left.host_bytes());
    for (Tally::Miss& miss : part.worst) miss.position += piece.first;
    const std::scoped_lock lock(mutex);
    total.add(part);
  });
  return total.finished(after);
}

}  // namespace

void extend_to_whole_pool(Judgement& judgement, const Pool& pool, const Call& call, const Tensors& observed,
                          int threads) {
  for (const auto& [output, input] : pool.tensors) {
    place_in_pool(judgement.outputs.at(output), pool, call.input(input).shape);
    ErrorStats& unused = judgement.outputs[output + ".unused"].stats;
    unused = compare_unused(pool, call.input(input), observed.at(output), threads);
    if (unused.failed > 0) judgement.tightest.reset();
  }
}

}  // namespace conformance
