#include "harness/values/accuracy.hpp"

#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

/// The errors in one row share their causes, so a block is allowed this much more than a whole tile.
constexpr double block_allowance = 1.5;
constexpr double largest_reported = 1e30;

struct Sample {
  double truth;
  double error;
  double yardstick;
};

/// Sums of squares over some elements.
struct Squares {
  double truth = 0;
  double error = 0;
  double yardstick = 0;
  /// How many independent elements they are worth.
  double weight = 0;
};

Squares squares_of(std::vector<Sample>& samples) {
  // Elements with equal values have most likely had equal roundings, and count as one.
  std::ranges::sort(samples, {}, [](const Sample& sample) { return std::fabs(sample.truth); });
  Squares sums;
  double fourth_powers = 0;
  double of_equals = 0;
  for (auto sample = samples.begin(); sample != samples.end(); ++sample) {
    sums.truth += sample->truth * sample->truth;
    sums.error += sample->error * sample->error;
    sums.yardstick += sample->yardstick * sample->yardstick;
    of_equals += sample->yardstick * sample->yardstick;
    if (sample + 1 != samples.end() && std::fabs(sample[1].truth) == std::fabs(sample->truth)) continue;
    fourth_powers += of_equals * of_equals;
    of_equals = 0;
  }
  sums.weight = sums.yardstick * sums.yardstick / fourth_powers;
  return sums;
}

Accuracy accuracy_of(const Squares& sums, double allowance, std::int64_t first, std::int64_t count) {
  const double scale = std::max(sums.truth, sums.yardstick);
  const auto root = [](double square) { return std::min(std::sqrt(square), largest_reported); };
  const double chance = 1 + 2 / std::sqrt(sums.weight);
  return {root(sums.error / scale), root(sums.yardstick / scale),
          root(sums.error / sums.yardstick) / chance / allowance, first, count};
}

/// The one factor that best explains an output's errors, by least squares.
class ScaleFit {
 public:
  void add(double truth, double error) {
    truths_ += truth * truth;
    products_ += truth * error;
    errors_ += error * error;
  }
  void add(const ScaleFit& block, double scale) {
    truths_ += block.truths_ * scale * scale;
    products_ += block.products_ * scale * scale;
    errors_ += block.errors_ * scale * scale;
  }

  /// Noise can lean along the true values too, so the yardstick grows with what the factor leaves
  /// unexplained.
  Accuracy against(double common_factor, std::int64_t count) const {
    const double slope = std::fabs(products_ / truths_);
    const double unexplained = std::sqrt(std::max(errors_ / truths_ - slope * slope, 0.0));
    const double yardstick = common_factor / accuracy_limit + 1.25 * unexplained;
    return {slope, yardstick, slope / yardstick, 0, count, true};
  }

 private:
  double truths_ = 0;
  double products_ = 0;
  double errors_ = 0;
};

bool has_alternative(const Expectation& expectation, Eigen::Index i) {
  return expectation.alternative && (*expectation.alternative)[i].value != expectation.bounds[i].value;
}

/// Rows are cut into blocks of 128, or joined until a block has at least 64.
std::int64_t block_length(std::int64_t row_length) {
  return row_length >= 128 ? 128 : (63 / row_length + 1) * row_length;
}

/// `actual(i)` gives element i.
template <class Actual>
TileAccuracy measure(const Expectation& bounds, const Expectation& typical, DType dtype,
                     std::int64_t row_length, Actual actual) {
  const FloatFormat format(dtype);
  const auto step_at = [&](double x) {
    return std::max(std::ldexp(2 * format.unit_roundoff(), x == 0 ? -1000 : std::ilogb(x)),
                    format.smallest_subnormal());
  };
  const double negligible = static_cast<double>(negligible_ulps(dtype)) / accuracy_limit;
  const std::int64_t size = typical.bounds.size();
  TileAccuracy result;
  std::vector<Sample> block;
  std::vector<Sample> tile;
  double scaled_truth = 0;
  ScaleFit fit;
  for (std::int64_t first = 0; first < size; first += block_length(row_length)) {
    const std::int64_t count = std::min(block_length(row_length), size - first);
    block.clear();
    ScaleFit block_fit;
    for (std::int64_t i = first; i < first + count; ++i) {
      const Bound usual = typical.bounds[i];
      if (!(std::fabs(usual.value) + 16 * usual.radius < format.largest()) ||
          std::isnan(bounds.bounds[i].value) || has_alternative(bounds, i) || has_alternative(typical, i)) {
        result.unjudged += bounds.bounds[i].is_unconstrained() ? 1 : 0;
        continue;
      }
      result.zeros_are_right = result.zeros_are_right && format.round(usual.value) == 0;
      const double step = step_at(usual.value);
      const double beyond = std::fabs(actual(i) - usual.value) - step / 2;
      if (std::fabs(usual.value) >= format.smallest_normal())
        block_fit.add(usual.value, actual(i) - usual.value);
      block.push_back({usual.value, std::isnan(beyond) ? infinity : std::max(beyond, 0.0),
                       std::hypot(usual.radius, negligible * step)});
    }
    if (block.empty()) continue;
    const Squares sums = squares_of(block);
    const Accuracy own = accuracy_of(sums, block_allowance, first, count);
    if (own.ratio > result.worst.ratio || result.judged == 0) result.worst = own;
    result.judged += std::ssize(block);
    // Each block counts alike, whatever the size of its values.
    const double scale = std::sqrt(static_cast<double>(block.size()) / sums.yardstick);
    for (const Sample& sample : block)
      tile.push_back({sample.truth, sample.error * scale, sample.yardstick * scale});
    fit.add(block_fit, scale);
    scaled_truth += sums.truth * scale * scale;
  }
  if (tile.empty()) return result;
  Squares sums = squares_of(tile);
  sums.truth = scaled_truth;
  if (const Accuracy whole = accuracy_of(sums, 1, 0, size); whole.ratio >= result.worst.ratio)
    result.worst = whole;
  // Only among many values, each well above the last rounding's step.
  if (typical.common_factor && sums.weight >= 64 && sums.truth > 100 * sums.yardstick &&
      result.worst.ratio <= accuracy_limit) {
    if (const Accuracy scaled = fit.against(*typical.common_factor, size); scaled.ratio > result.worst.ratio)
      result.worst = scaled;
  }
  return result;
}

}  // namespace

TileAccuracy measure_accuracy(const Expectation& bounds, const Expectation& typical, DType dtype,
                              std::span<const std::byte> observed, std::int64_t row_length,
                              bool tries_zeros) {
  const FloatFormat format(dtype);
  TileAccuracy result = measure(bounds, typical, dtype, row_length, [&](std::int64_t i) {
    return format.decode(
        static_cast<std::uint32_t>(load_bits(observed.data(), static_cast<std::size_t>(i), size_of(dtype))));
  });
  result.zeros_pass = tries_zeros && measure(bounds, typical, dtype, row_length, [](std::int64_t) {
                                       return 0.0;
                                     }).worst.ratio <= accuracy_limit;
  return result;
}

}  // namespace conformance
