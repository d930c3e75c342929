#include "harness/values/judge.hpp"

#include <atomic>
#include <mutex>

#include "harness/support/parallel.hpp"
#include "harness/values/digest.hpp"
#include "harness/values/fields.hpp"
#include "harness/values/judged_slabs.hpp"
#include "harness/values/pools.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

// A slab is one thread's transfer from the device. A tile is what the reference sees at once, sized for the
// cache.
constexpr std::int64_t slab_elements = 1 << 19;
constexpr std::int64_t tile_elements = 1 << 12;
constexpr int grade_count = grade_names.size();

bool all_pass(const Tallies& tallies) {
  return std::ranges::all_of(tallies, [](const auto& entry) {
    return entry.second.stats.failed == 0 && !entry.second.is_inaccurate();
  });
}

/// A looser grade is not met by leaving the wrong elements unjudged, as it does those that may overflow.
bool judges_fewer(const Tallies& looser, const Tallies& tighter) {
  return std::ranges::any_of(looser, [&](const auto& entry) {
    const Tally& own = tighter.at(entry.first);
    const bool has_failed = own.stats.failed > 0 || own.is_inaccurate();
    return has_failed && entry.second.unjudged > own.unjudged;
  });
}

class Judge {
 public:
  Judge(const Operator& op, const Call& call, Tensors observed, Grade grade)
      : op_(op),
        call_(call),
        observed_(std::move(observed)),
        grade_(grade),
        split_(op.rows(call)),
        widest_row_(split_.widest_row(call)),
        tile_rows_(std::max<std::int64_t>(tile_elements / widest_row_, 1)),
        type_(op.storage_type(call)) {
    split_into_fields(op, call, observed_, split_);
  }

  Judgement run(int threads) {
    if (widest_row_ > max_row_elements) throw RowTooWide(widest_row_);
    const std::int64_t rows = has_elements(observed_) ? split_.rows : 0;
    const std::int64_t shared_out = std::max(rows / threads, 8 * tile_elements / widest_row_);
    // Whole tiles, so that no verdict depends on the number of threads.
    const std::int64_t slab_rows =
        std::max<std::int64_t>(std::min(slab_elements / widest_row_, shared_out) / tile_rows_, 1) *
        tile_rows_;
    const auto affordable =
        static_cast<int>(std::clamp<std::int64_t>(max_row_elements / 8 / widest_row_, 1, threads));
    parallel_for((rows + slab_rows - 1) / slab_rows, affordable, [&](std::int64_t slab) {
      judge_slab(slab * slab_rows, std::min(slab_rows, rows - slab * slab_rows));
    });

    Judgement judgement;
    for (const auto& [name, tensor] : observed_) {
      const Tally& total = tallies_[name];
      const std::int64_t unspecified = unspecified_count(name);
      judgement.outputs[name] = {finish(name, tensor),         total.accuracy,   tensor.size() - unspecified,
                                 total.unjudged - unspecified, total.zeros_pass, total.zeros_are_right};
    }
    if (tightest_ < grade_count) judgement.tightest = static_cast<Grade>(tightest_.load());
    return judgement;
  }

 private:
  std::int64_t unspecified_count(const std::string& result) const {
    std::int64_t count = 0;
    if (!call_.wants(result)) return count;
    for (const ElementRange& range : op_.unspecified(call_, result)) count += range.count;
    return count;
  }

  void judge_slab(std::int64_t first, std::int64_t count) {
    Call call = split_.slice(call_, first, count);
    for (auto& [name, tensor] : call.inputs) {
      if (tensor.size() <= slab_elements) tensor = tensor.fetched();
    }
    Tensors observed = split_.slice(observed_, first, count);
    for (auto& [name, tensor] : observed) tensor = tensor.fetched();

    const JudgedSlabs::Contents contents = comparable_contents(call, observed);
    std::optional<Tallies> total = contents.empty() ? std::nullopt : passed_slabs_.find(contents);
    if (!total) {
      total = judge_tiles(call, observed, first, count);
      if (!contents.empty() && all_pass(*total)) passed_slabs_.add(contents, *total);
    }
    for (const auto& [name, tensor] : observed) {
      (*total)[name].stats.digest = digest_of_slab(name, tensor, first, count);
    }
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, part] : *total) tallies_[name].add(part);
  }

  /// Empty unless the call is large enough for repeats to matter, and the slab small enough to keep.
  JudgedSlabs::Contents comparable_contents(const Call& call, const Tensors& observed) const {
    if (split_.rows * widest_row_ < 64 * slab_elements || widest_row_ > slab_elements) return {};
    JudgedSlabs::Contents contents;
    for (const auto& [name, tensor] : call.inputs) {
      if (split_.axes.contains(name)) contents.push_back(tensor.fetched());
    }
    for (const auto& [name, tensor] : observed) contents.push_back(tensor);
    return contents;
  }

  Tallies judge_tiles(const Call& call, const Tensors& observed, std::int64_t first, std::int64_t count) {
    const RowSplit slab{count, split_.axes};
    Tallies total;
    for (std::int64_t row = 0; row < count; row += tile_rows_) {
      const std::int64_t rows = std::min(tile_rows_, count - row);
      for (auto& [name, part] :
           judge_tile(slab.slice(call, row, rows), slab.slice(observed, row, rows), rows)) {
        for (Tally::Miss& miss : part.worst) {
          miss.position = split_.locate(name, miss.position, first + row, rows);
        }
        if (part.accuracy)
          part.accuracy->first = split_.locate(name, part.accuracy->first, first + row, rows);
        if (!part.failed_positions.empty()) map_failures(name, part.failed_positions, first + row, rows);
        total[name].add(part);
      }
    }
    return total;
  }

  Digest digest_of_slab(const std::string& name, const Tensor& slab, std::int64_t first,
                        std::int64_t count) const {
    const auto axis = split_.axes.find(name);
    const std::int64_t run =
        axis == split_.axes.end() ? slab.size() : count * element_count(axis->second.after);
    Digest sum;
    for (std::int64_t start = 0; start < slab.size(); start += run) {
      const Tensor part = slab.view({run}, start);
      sum.bits += digest_of(slab.dtype, part.host_bytes(), split_.locate(name, start, first, count)).bits;
    }
    return sum;
  }

  void map_failures(const std::string& name, const std::vector<std::int64_t>& positions, std::int64_t first,
                    std::int64_t count) {
    const Tensor& tensor = observed_.at(name);
    const std::int64_t width = tensor.rank() == 0 ? 1 : tensor.shape.back();
    const std::int64_t height = tensor.size() / width;
    const std::scoped_lock lock(mutex_);
    FailureMap& map =
        maps_
            .try_emplace(
                name, FailureMap{std::min<std::int64_t>(height, 16), std::min<std::int64_t>(width, 64), {}})
            .first->second;
    map.counts.resize(static_cast<std::size_t>(map.rows * map.columns));
    for (const std::int64_t position : positions) {
      const std::int64_t at = split_.locate(name, position, first, count);
      ++map.counts[static_cast<std::size_t>(at / width * map.rows / height * map.columns +
                                            at % width * map.columns / width)];
    }
  }

  /// At the run's grade. Other grades are tried only while they could still be the tightest one met.
  Tallies judge_tile(const Call& call, const Tensors& observed, std::int64_t rows) {
    Tallies tallies = tally_at(grade_, call, observed);
    const int required = static_cast<int>(grade_);
    const bool passed = all_pass(tallies);
    int met = std::max(tightest_.load(), passed ? 0 : required + 1);
    if (passed && met >= required) return tallies;
    const auto [first, count] = passed ? rows_in_doubt(tallies, rows) : ElementRange{0, rows};
    const RowSplit tile{rows, split_.axes};
    for (; count > 0 && met < (passed ? required : grade_count); ++met) {
      const Tallies other = tally_at(static_cast<Grade>(met), tile.slice(call, first, count),
                                     tile.slice(observed, first, count));
      if (all_pass(other) && (passed || !judges_fewer(other, tallies))) break;
    }
    for (int seen = tightest_; seen < met && !tightest_.compare_exchange_weak(seen, met);) {
    }
    return tallies;
  }

  /// Those of a passing tile that a tighter grade could fail. In 16 bits that is mostly one or none.
  ElementRange rows_in_doubt(const Tallies& tallies, std::int64_t rows) const {
    ElementRange doubt{0, 0};
    for (const auto& [name, part] : tallies) {
      const std::int64_t inexact = part.stats.elements - part.stats.correctly_rounded;
      if (op_.rounds_once() && inexact == 0) continue;
      if (!op_.rounds_once() || inexact > 1 || part.last_inexact < 0 || doubt.count > 0 ||
          !split_.axes.contains(name)) {
        return {0, rows};
      }
      doubt = {part.last_inexact / element_count(split_.axes.at(name).after) % rows, 1};
    }
    return doubt;
  }

  static bool needs_yardstick(const Tally& tally, DType dtype) {
    const ErrorStats& stats = tally.stats;
    return stats.failed == 0 && (stats.max_ulps > negligible_ulps(dtype) || stats.unconstrained > 0 ||
                                 (tally.zeros_pass && !tally.zeros_are_right));
  }

  void add_accuracy(const Expectation& bounds, const Evaluation& typical, const Tensor& result,
                    Tally& tally) const {
    const auto usual = std::ranges::find(typical.expectations(), bounds.output, &Expectation::output);
    if (usual == typical.expectations().end()) {
      throw std::logic_error("the reference gives no typical error for " + bounds.output);
    }
    const Shape& shape = observed_.at(bounds.output).shape;
    const TileAccuracy measured = measure_accuracy(bounds, *usual, result.dtype, result.host_bytes(),
                                                   shape.empty() ? 1 : shape.back(), tally.zeros_pass);
    if (measured.judged > 0) tally.accuracy = measured.worst;
    tally.unjudged = measured.unjudged;
    tally.zeros_pass = measured.zeros_pass;
    tally.zeros_are_right = tally.zeros_are_right && measured.zeros_are_right;
  }

  Tallies tally_at(Grade grade, const Call& call, const Tensors& observed) const {
    Evaluation evaluation(Arithmetic(grade, type_), observed);
    evaluation.run_with_true_values(op_, call);
    std::optional<Evaluation> typical;
    Tallies tallies;
    for (const auto& [name, tensor] : observed) {
      std::optional<Tally> own = tally_of(evaluation, name, tensor);
      if (!own) continue;
      const auto bounds = std::ranges::find(evaluation.expectations(), name, &Expectation::output);
      if (bounds != evaluation.expectations().end() && needs_yardstick(*own, tensor.dtype)) {
        if (!typical) op_.evaluate(call, typical.emplace(evaluation.rules().typical(), observed));
        add_accuracy(*bounds, *typical, tensor.fetched(), *own);
      }
      tallies[name] = std::move(*own);
    }
    return tallies;
  }

  ErrorStats finish(const std::string& name, const Tensor& tensor) {
    const Tally& total = tallies_[name];
    ErrorStats stats = total.finished(tensor);
    if (stats.elements != tensor.size()) throw std::logic_error("the reference did not cover all of " + name);
    if (!stats.worst) return stats;
    stats.map = maps_.at(name);
    stats.worst->field = op_.field_name(call_, name, total.worst.front().position);
    for (const InputElement& source : op_.sources(call_, name, total.worst.front().position)) {
      const Tensor& input = call_.input(source.input);
      stats.worst->inputs.push_back({source.input, unflatten(source.index, input.shape),
                                     element_text(input.dtype, input.bits_at(source.index))});
    }
    return stats;
  }

  const Operator& op_;
  const Call& call_;
  Tensors observed_;
  Grade grade_;
  RowSplit split_;
  std::int64_t widest_row_;
  std::int64_t tile_rows_;
  DType type_;

  JudgedSlabs passed_slabs_;
  std::mutex mutex_;
  Tallies tallies_;
  std::map<std::string, FailureMap> maps_;
  std::atomic<int> tightest_ = 0;
};

}  // namespace

Judgement judge(const Operator& op, const Call& call, const Tensors& observed, Grade grade, int threads) {
  if (const OwnJudge* const own = own_judge_of(op)) return own->begin_judging(call, observed, grade, false)();
  const std::optional<Pool> pool = op.pool(call);
  if (!pool) return Judge(op, call, observed, grade).run(threads);
  const Call compact = pool->compact(call);
  Tensors gathered = observed;
  for (const auto& [output, input] : pool->tensors) gathered.at(output) = pool->gather(observed.at(output));
  Judgement judgement = Judge(op, compact, gathered, grade).run(threads);
  extend_to_whole_pool(judgement, *pool, call, observed, threads);
  return judgement;
}

std::int64_t widest_judged_row(const Operator& op, const Call& call) {
  if (own_judge_of(op) != nullptr) return 0;
  Call judged = call;
  if (const std::optional<Pool> pool = op.pool(call)) {
    for (const auto& [output, input] : pool->tensors)
      judged.outputs.at(output).shape.front() = std::ssize(pool->used);
  }
  return op.rows(call).widest_row(judged);
}

}  // namespace conformance
