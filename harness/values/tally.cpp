#include "harness/values/tally.hpp"

#include <fmt/core.h>

#include "reference/numbers/number_format.hpp"
#include "reference/numbers/vectorised.hpp"

namespace conformance {
namespace {

/// The values of the output's type that one bound allows.
class Allowed {
 public:
  Allowed(const FloatFormat& format, Bound bound, ZeroSign zero_sign)
      : format_(format),
        low_(format.encode(bound.low())),
        high_(format.encode(bound.high())),
        is_nan_(std::isnan(bound.value)),
        first_(format.order(low_)),
        last_(format.order(high_)) {
    if (zero_sign == ZeroSign::free && first_ == 0) first_ = -1;
    if (zero_sign == ZeroSign::free && last_ == -1) last_ = 0;
  }

  std::uint32_t low() const { return low_; }
  std::uint32_t high() const { return high_; }
  bool is_single() const { return is_nan_ || first_ == last_ || (first_ == -1 && last_ == 0); }

  bool holds(std::uint32_t bits) const {
    if (is_nan_ || format_.is_nan(bits)) return is_nan_ && format_.is_nan(bits);
    return format_.order(bits) >= first_ && format_.order(bits) <= last_;
  }
  bool meets(const Allowed& other) const {
    return is_nan_ || other.is_nan_ ? is_nan_ && other.is_nan_
                                    : first_ <= other.last_ && other.first_ <= last_;
  }
  bool holds_a_zero() const { return !is_nan_ && first_ <= 0 && last_ >= -1; }

  /// Steps to the nearer end. A NaN on one side only is further than any number.
  double distance(std::uint32_t bits) const {
    if (is_nan_ || format_.is_nan(bits)) return 0x1p40;
    return static_cast<double>(std::min(format_.ulps_between(bits, low_), format_.ulps_between(bits, high_)));
  }

 private:
  const FloatFormat& format_;
  std::uint32_t low_;
  std::uint32_t high_;
  bool is_nan_;
  std::int64_t first_;
  std::int64_t last_;
};

/// The least error, as a share of the radius, that rounds to `bits` and not to the nearest value.
double share_of_bound(const FloatFormat& format, Bound interval, double truth, std::uint32_t bits) {
  const double actual = format.decode(bits);
  const Bound bound{truth, interval.radius + (actual > truth ? 1 : -1) * (interval.value - truth)};
  const bool towards_zero = std::signbit(actual) ? bound.value > actual : bound.value < actual;
  if (!(bound.radius > 0) || !std::isfinite(actual) || (actual == 0 && towards_zero)) return 0;
  const double boundary = (actual + format.decode(towards_zero ? bits - 1 : bits + 1)) / 2;
  return std::min(std::fabs(boundary - bound.value) / bound.radius, 1.0);
}

/// By the defaults of torch.testing.assert_close, with NaN equal to NaN. It decides no verdict.
bool is_beyond_usual_tolerance(DType dtype, double actual, double expected) {
  const double relative = info_of(dtype).usual_tolerance;
  return !std::isfinite(expected) || !(std::fabs(actual - expected) <= 1e-5 + relative * std::fabs(expected));
}

/// Leaves unmarked only elements that are the one value which their bound allows.
template <std::size_t Size>
CONFORMANCE_VECTORISED void mark_doubtful(FloatFormat format, BoundRun<const double> bounds,
                                          const std::byte* observed, std::size_t count,
                                          std::uint8_t* __restrict marks) {
  for (std::size_t i = 0; i < count; ++i) {
    const Bound bound = bounds[static_cast<std::int64_t>(i)];
    const auto bits = static_cast<std::uint32_t>(load_bits(observed, i, Size));
    marks[i] = format.surely_encodes(bound.low(), bound.high(), bits) ? 0 : 1;
  }
}

/// A float's bits are nearly its logarithm, and sums of integers do not depend on the order of the tiles.
CONFORMANCE_VECTORISED void measure_widths(BoundRun<const double> bounds, std::int64_t count, Tally& tally) {
  std::int64_t logs = 0;
  std::int64_t terms = 0;
  std::int64_t blind = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double size = std::fabs(bounds.value[i]);
    const double radius = bounds.radius[i];
    const std::int64_t counts = static_cast<std::int64_t>(size > 0) & static_cast<std::int64_t>(radius > 0);
    logs += (static_cast<std::int64_t>(std::bit_cast<std::uint64_t>(radius) >> 40) -
             static_cast<std::int64_t>(std::bit_cast<std::uint64_t>(size) >> 40)) &
            -counts;
    terms += counts;
    blind += static_cast<std::int64_t>(100 * radius > size);
  }
  tally.log_widths = logs;
  tally.widths = terms;
  tally.stats.blind = blind;
}

constexpr std::size_t most_shown = 5;

template <class Miss>
void keep_worst(std::vector<Miss>& misses) {
  const auto kept = misses.begin() + static_cast<std::ptrdiff_t>(std::min(misses.size(), most_shown));
  std::partial_sort(misses.begin(), kept, misses.end(), [](const Miss& a, const Miss& b) {
    return a.distance != b.distance ? a.distance > b.distance : a.position < b.position;
  });
  misses.erase(kept, misses.end());
}

/// Counts in arrays, since most float32 elements come here.
class UlpCounts {
 public:
  void add(std::int64_t ulps, double value) {
    if (ulps == 0) return;
    ++histogram_[static_cast<std::size_t>(std::bit_width(static_cast<std::uint64_t>(ulps))) - 1];
    const int exponent = static_cast<int>(std::bit_cast<std::uint64_t>(value) >> 52 & 0x7FF) - 1023;
    std::int64_t& largest =
        by_magnitude_[static_cast<std::size_t>(std::clamp(exponent, lowest, 127) - lowest) / 4];
    largest = std::max(largest, ulps);
  }

  void write_to(ErrorStats& stats) const {
    for (std::size_t group = 0; group < by_magnitude_.size(); ++group) {
      if (by_magnitude_[group] > 0) {
        stats.ulps_by_magnitude[lowest + 4 * static_cast<int>(group)] = by_magnitude_[group];
      }
      stats.max_ulps = std::max(stats.max_ulps, by_magnitude_[group]);
    }
    stats.ulp_histogram.assign(
        histogram_.begin(), histogram_.begin() + std::bit_width(static_cast<std::uint64_t>(stats.max_ulps)));
  }

 private:
  static constexpr int lowest = -152;
  std::array<std::int64_t, 33> histogram_{};
  std::array<std::int64_t, 70> by_magnitude_{};
};

Element describe(DType dtype, const Expectation& expectation, Eigen::Index i, std::uint32_t bits) {
  const FloatFormat format(dtype);
  const Allowed allowed(format, expectation.bounds[i], expectation.zero_sign);
  const std::uint32_t nearest = format.encode(expectation.true_value(i));
  const bool numbers = !format.is_nan(bits) && !format.is_nan(nearest);
  return {{},
          {},
          number_text(expectation.true_value(i)),
          element_text(dtype, allowed.low()),
          element_text(dtype, allowed.high()),
          element_text(dtype, bits),
          bits_text(dtype, nearest),
          bits_text(dtype, bits),
          numbers ? std::optional(format.ulps_between(bits, nearest)) : std::nullopt};
}

}  // namespace

void Tally::add(const Tally& other) {
  stats.add(other.stats);
  zeros_pass = zeros_pass && other.zeros_pass;
  zeros_are_right = zeros_are_right && other.zeros_are_right;
  log_widths += other.log_widths;
  widths += other.widths;
  unjudged += other.unjudged;
  const auto badness = [](const Accuracy& of) { return std::pair(of.ratio, -of.first); };
  if (other.accuracy && (!accuracy || badness(*other.accuracy) > badness(*accuracy)))
    accuracy = other.accuracy;
  worst.insert(worst.end(), other.worst.begin(), other.worst.end());
  keep_worst(worst);
}

ErrorStats Tally::finished(const TensorSpec& spec) const {
  ErrorStats result = stats;
  result.dtype = name_of(spec.dtype);
  result.shape = spec.shape;
  if (widths > 0)
    result.bound_width = std::exp2(static_cast<double>(log_widths) / static_cast<double>(widths) / 4096);
  for (const Miss& miss : worst) {
    Element& element =
        result.worst ? result.next_worst.emplace_back(miss.element) : result.worst.emplace(miss.element);
    element.index = unflatten(miss.position, spec.shape);
  }
  return result;
}

bool can_agree(const Expectation& a, const Expectation& b, DType dtype, std::int64_t index) {
  const FloatFormat format(dtype);
  const auto outcomes = [&](const Expectation& of) {
    return std::array{of.bounds[index], (of.alternative ? *of.alternative : of.bounds)[index]};
  };
  for (const Bound first : outcomes(a)) {
    for (const Bound second : outcomes(b)) {
      if (first.is_unconstrained() || second.is_unconstrained() ||
          Allowed(format, first, ZeroSign::free).meets({format, second, ZeroSign::free})) {
        return true;
      }
    }
  }
  return false;
}

Tally tally_exactly(const Tensor& expected, std::span<const std::byte> observed) {
  const std::vector<std::byte> wanted = expected.read(0, expected.size());
  const DType dtype = expected.dtype;
  Tally result;
  ErrorStats& stats = result.stats;
  stats.elements = stats.single_valued = expected.size();
  for (std::int64_t i = 0; i < stats.elements; ++i) {
    const std::uint64_t bits = load_bits(wanted.data(), static_cast<std::size_t>(i), size_of(dtype));
    const std::uint64_t actual = load_bits(observed.data(), static_cast<std::size_t>(i), size_of(dtype));
    result.zeros_pass = result.zeros_pass && bits == 0;
    if (actual == bits) continue;
    ++stats.failed;
    result.failed_positions.push_back(i);
    if (result.worst.size() == most_shown) continue;
    const std::string text = element_text(dtype, bits);
    result.worst.push_back({0,
                            i,
                            {{},
                             {},
                             text,
                             text,
                             text,
                             element_text(dtype, actual),
                             bits_text(dtype, bits),
                             bits_text(dtype, actual),
                             std::nullopt}});
  }
  result.zeros_are_right = result.zeros_pass;
  stats.correctly_rounded = stats.elements - stats.failed;
  stats.beyond_usual_tolerance = stats.failed;
  return result;
}

Tally tally(const Expectation& expectation, DType dtype, std::span<const std::byte> observed) {
  const FloatFormat format(dtype);
  const auto bits_at = [&, size = size_of(dtype)](Eigen::Index i) {
    return static_cast<std::uint32_t>(load_bits(observed.data(), static_cast<std::size_t>(i), size));
  };
  Tally result;
  ErrorStats& stats = result.stats;
  stats.elements = expectation.bounds.size();
  UlpCounts ulps;
  struct Distant {
    double distance;
    std::int64_t position;
  };
  std::vector<Distant> misses;
  std::vector<std::uint8_t> marks(static_cast<std::size_t>(stats.elements), 1);
  const BoundRun<const double> bounds{expectation.bounds.value.data(), expectation.bounds.radius.data()};
  measure_widths(bounds, stats.elements, result);
  if (!expectation.alternative && size_of(dtype) == 2) {
    mark_doubtful<2>(format, bounds, observed.data(), marks.size(), marks.data());
  }
  if (!expectation.alternative && size_of(dtype) == 4) {
    mark_doubtful<4>(format, bounds, observed.data(), marks.size(), marks.data());
  }
  for (Eigen::Index i = 0; i < stats.elements; ++i) {
    // The commonest outcome, with nothing else to note about it.
    if (!result.zeros_pass) {
      const void* mark = std::memchr(marks.data() + i, 1, marks.size() - static_cast<std::size_t>(i));
      const Eigen::Index next =
          mark != nullptr ? static_cast<const std::uint8_t*>(mark) - marks.data() : stats.elements;
      stats.single_valued += next - i;
      stats.correctly_rounded += next - i;
      if (i = next; i == stats.elements) break;
    }
    const Bound bound = bounds[i];
    const Bound second = expectation.alternative ? (*expectation.alternative)[i] : bound;
    if (bound.is_unconstrained() || second.is_unconstrained()) {
      ++stats.unconstrained;
      continue;
    }
    const std::uint32_t bits = bits_at(i);
    const Allowed allowed(format, bound, expectation.zero_sign);
    bool single = allowed.is_single();
    bool holds_zero = allowed.holds_a_zero();
    bool excused = false;
    if (expectation.alternative) {
      const Allowed other(format, second, expectation.zero_sign);
      single = single && other.is_single() && allowed.holds(other.low());
      holds_zero = holds_zero || other.holds_a_zero();
      excused = other.holds(bits);
    }
    stats.single_valued += single ? 1 : 0;
    result.zeros_pass = result.zeros_pass && holds_zero;
    result.zeros_are_right =
        result.zeros_are_right && result.zeros_pass && format.round(expectation.true_value(i)) == 0;

    const bool inside =
        allowed.holds(bits) && (single || !expectation.admits || expectation.admits(i, format.decode(bits)));
    if (!inside && excused) continue;
    const double truth = expectation.true_value(i);
    const std::uint32_t nearest = format.encode(truth);
    if (inside && (bits == nearest || format.is_nan(bits))) {
      ++stats.correctly_rounded;
      continue;
    }
    if (is_beyond_usual_tolerance(dtype, format.decode(bits), format.decode(nearest))) {
      ++stats.beyond_usual_tolerance;
    }
    if (!format.is_nan(bits) && !format.is_nan(nearest)) {
      ulps.add(format.ulps_between(bits, nearest), truth);
    }
    if (inside) {
      result.last_inexact = i;
      stats.bound_share = std::max(stats.bound_share, share_of_bound(format, bound, truth, bits));
    } else {
      result.failed_positions.push_back(i);
      misses.push_back({allowed.distance(bits), i});
    }
  }
  ulps.write_to(stats);
  result.unjudged = stats.unconstrained;
  stats.failed = std::ssize(misses);
  keep_worst(misses);
  for (const auto& [distance, i] : misses) {
    result.worst.push_back({distance, i, describe(dtype, expectation, i, bits_at(i))});
  }
  return result;
}

std::optional<Tally> tally_of(const Evaluation& evaluation, const std::string& result,
                              const Tensor& observed) {
  const auto& expectations = evaluation.expectations();
  const auto bounded = std::ranges::find(expectations, result, &Expectation::output);
  const auto exact = evaluation.exact().find(result);
  const auto count = std::ranges::count(expectations, result, &Expectation::output) +
                     (exact != evaluation.exact().end() ? 1 : 0);
  if (count == 0) return std::nullopt;
  const bool is_exact = bounded == expectations.end();
  if (count > 1 ||
      (is_exact ? exact->second.bytes() != observed.bytes() : bounded->bounds.size() != observed.size()))
    throw std::logic_error("the reference misjudged the size of " + result);
  const Tensor fetched = observed.fetched();
  if (is_exact) {
    Tally own = tally_exactly(exact->second, fetched.host_bytes());
    own.stats.unconstrained = own.unjudged = evaluation.unconstrained_in(result);
    own.stats.single_valued -= own.unjudged;
    own.stats.correctly_rounded -= own.unjudged;
    return own;
  }
  if (!is_float(observed.dtype) || observed.dtype == DType::float64) {
    throw std::logic_error(
        fmt::format("the reference gives bounds for {}, which is {}: use expect_exactly for types other "
                    "than floats of up to 32 bits",
                    result, name_of(observed.dtype)));
  }
  return tally(*bounded, observed.dtype, fetched.host_bytes());
}

}  // namespace conformance
