// Each rule must hold MPFR's result for any point of its operands' intervals, and a float32 evaluation of it.
#include <gtest/gtest.h>

#include <conformance/vocabulary.hpp>
#include <numeric>
#include <random>

#include "reference/model/call.hpp"
#include "tests/unit/precise.hpp"

namespace conformance {
namespace {

using Floats = std::vector<float>;

class Vocabulary : public testing::TestWithParam<Grade> {
 protected:
  /// Intervals, and a float32 inside each.
  struct Sample {
    Bounded bounds;
    Floats points;
  };

  double uniform(double low, double high) { return std::uniform_real_distribution(low, high)(random); }
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random); }

  Sample sample(Eigen::Index rows, Eigen::Index columns, double low, double high) {
    Sample made{Bounded(rules, rows, columns), {}};
    const double width = std::array{0.0, 1e-6, 1e-2}.at(between(0, 2));
    const bool has_ties = between(0, 4) == 0;
    for (Eigen::Index i = 0; i < made.bounds.size(); ++i) {
      const double drawn = uniform(low, high);
      made.points.push_back(static_cast<float>(has_ties ? std::clamp(std::round(drawn), low, high) : drawn));
      const double radius = width * std::fabs(made.points.back());
      made.bounds.set(i, {made.points.back() + radius * uniform(-0.99, 0.99), radius});
    }
    return made;
  }

  /// One row, with any spread about any centre.
  Sample row() {
    const double spread = std::exp2(between(-6, 6));
    const double centre = between(0, 2) == 0 ? spread * uniform(-1000, 1000) : 0;
    return sample(1, between(1, 200), centre - spread, centre + spread);
  }

  /// Also counts the bounds that say something, since an unconstrained one holds anything.
  void expect_in(Bound bound, double x) {
    ++all;
    if (bound.is_unconstrained()) return;
    ++constrained;
    EXPECT_TRUE(std::isnan(x) ? std::isnan(bound.value) : bound.low() <= x && x <= bound.high())
        << x << " is outside " << bound.value << " +- " << bound.radius;
  }
  void expect_in(Bound bound, const Precise& exact, float evaluated) {
    expect_in(bound, exact.to_double());
    expect_in(bound, evaluated);
  }

  void TearDown() override { EXPECT_GE(constrained, 0.8 * all); }

  Arithmetic rules{GetParam(), DType::float32};
  std::mt19937_64 random{1};
  int all = 0;
  int constrained = 0;
};

TEST_P(Vocabulary, Functions) {
  struct Function {
    const char* name;
    Bounded (*rule)(const Bounded&);
    int (*exact)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);
    float (*plain)(float);
    double low;
  };
  const std::array<Function, 14> functions{{{"negation", operator-, mpfr_neg, [](float x) { return -x; }, -1},
                                            {"abs", abs, mpfr_abs, fabsf, -1},
                                            {"sqrt", sqrt, mpfr_sqrt, sqrtf, 0},
                                            {"log", log, mpfr_log, logf, 0},
                                            {"log1p", log1p, mpfr_log1p, log1pf, 0},
                                            {"expm1", expm1, mpfr_expm1, expm1f, -1},
                                            {"tanh", tanh, mpfr_tanh, tanhf, -1},
                                            {"erf", erf, mpfr_erf, erff, -1},
                                            {"atan", atan, mpfr_atan, atanf, -1},
                                            {"sin", sin, mpfr_sin, sinf, -1},
                                            {"cos", cos, mpfr_cos, cosf, -1},
                                            {"floor", floor, mpfr_rint_floor, floorf, -1},
                                            {"trunc", trunc, mpfr_rint_trunc, truncf, -1},
                                            {"round", round, mpfr_rint_roundeven, nearbyintf, -1}}};
  for (const Function& function : functions) {
    SCOPED_TRACE(function.name);
    for (int scale = -20; scale <= 6; ++scale) {
      const Sample x = sample(1, 40, function.low * std::exp2(scale), std::exp2(scale));
      const Bounded y = function.rule(x.bounds);
      for (Eigen::Index i = 0; const float point : x.points)
        expect_in(y[i++], Precise::apply(function.exact, Precise(point)), function.plain(point));
    }
  }
}

TEST_P(Vocabulary, ShortFormulasPassFromStandardOnAndNotBefore) {
  Floats points(2000);
  std::ranges::generate(points, [&] { return static_cast<float>(uniform(-3, 3)); });
  Bounded exact = zeros(rules, 1, 2000);
  std::ranges::copy(points, exact.value.data());
  const auto outside = [&](const Bounded& bounds, auto formula) {
    int count = 0;
    for (Eigen::Index i = 0; const float point : points) {
      count += std::fabs(formula(point) - bounds[i].value) > bounds[i].radius ? 1 : 0;
      ++i;
    }
    return count > 0;
  };
  const bool is_strict = GetParam() == Grade::strict;
  EXPECT_EQ(outside(tanh(exact), [](float v) { return 2 / (1 + std::exp(-2 * v)) - 1; }), is_strict);
  const auto with_epsilon = [](float v) { return static_cast<float>(std::tanh(double{v}) / (1 + 1e-6)); };
  EXPECT_EQ(outside(tanh(exact), with_epsilon), GetParam() != Grade::tensor_core);
  EXPECT_EQ(outside(expm1(exact), [](float v) { return std::exp(v) - 1; }), is_strict);
}

TEST_P(Vocabulary, TwoOperands) {
  for (int turn = 0; turn < 60; ++turn) {
    const Sample a = sample(1, 40, -3, 3);
    const Sample b = sample(1, 40, -3, 3);
    const Bounded lower = less(a.bounds, b.bounds);
    const std::array results{a.bounds - b.bounds,
                             pow(abs(a.bounds), b.bounds),
                             lower,
                             less_or_equal(a.bounds, b.bounds),
                             equal(a.bounds, b.bounds),
                             maximum(a.bounds, b.bounds),
                             minimum(a.bounds, b.bounds),
                             select(lower, a.bounds, -b.bounds),
                             may_round(DType::bfloat16, a.bounds),
                             may_round_scaled(DType::float16, a.bounds)};
    for (Eigen::Index i = 0; i < 40; ++i) {
      const float x = a.points[i];
      const float y = b.points[i];
      expect_in(results[0][i], Precise(x) + -y, x - y);
      expect_in(results[1][i], Precise::apply(mpfr_pow, Precise(std::fabs(x)), Precise(y)),
                powf(std::fabs(x), y));
      expect_in(results[2][i], x < y);
      expect_in(results[3][i], x <= y);
      expect_in(results[4][i], x == y);
      expect_in(results[5][i], std::max(x, y));
      expect_in(results[6][i], std::min(x, y));
      expect_in(results[7][i], x < y ? x : -y);
      expect_in(results[8][i], Precise(x).rounded_to(DType::bfloat16), x);
      expect_in(results[9][i], Precise(x / 3.0).rounded_to(DType::float16) * 3, x);
    }
  }
}

TEST_P(Vocabulary, MeansAndVariancesHoldWelfordsUpdates) {
  for (int turn = 0; turn < 300; ++turn) {
    const Sample x = row();
    const auto count = static_cast<double>(x.points.size());
    Precise sum = 0;
    Precise squares = 0;
    float mean = 0;
    float moment = 0;
    for (float seen = 0; const float point : x.points) {
      sum += point;
      squares += Precise(point) * point;
      const float step = point - mean;
      mean += step / ++seen;
      moment += step * (point - mean);
    }
    expect_in(row_means(x.bounds)[0], sum / count, mean);
    expect_in(row_variances(x.bounds)[0], (squares * count + -1 * sum * sum) / count / count,
              moment / static_cast<float>(count));
  }
}

TEST_P(Vocabulary, SoftmaxHoldsTheOnlineForm) {
  for (int turn = 0; turn < 100; ++turn) {
    const Sample x = row();
    Precise total = 0;
    float top = -INFINITY;
    float sum = 0;
    for (const float point : x.points) {
      total += Precise::apply(mpfr_exp, Precise(point));
      const float next = std::max(top, point);
      sum = sum * std::exp(top - next) + std::exp(point - next);
      top = next;
    }
    expect_in(row_log_sum_exp(x.bounds)[0], Precise::apply(mpfr_log, total), top + std::log(sum));
    const Bounded shares = row_softmax(x.bounds);
    for (Eigen::Index i = 0; const float point : x.points) {
      expect_in(shares[i], std::exp(point - top) / sum);
      // Far below the least subnormal, the bound is the zero that every evaluation gives.
      const double exact = (Precise::apply(mpfr_exp, Precise(point)) / total).to_double();
      if (exact > 0x1p-155) expect_in(shares[i], exact);
      ++i;
    }
  }
}

TEST_P(Vocabulary, ScansAndOrders) {
  for (int turn = 0; turn < 100; ++turn) {
    const Sample x = sample(1, between(1, 150), -1.6, 1.6);
    const std::array scans{running_sums(x.bounds), running_products(x.bounds), running_maxima(x.bounds)};
    Precise exact_sum = 0;
    std::vector<Precise> exact_products{1};
    float sum = 0;
    float product = 1;
    float top = -INFINITY;
    for (Eigen::Index i = 0; const float point : x.points) {
      exact_sum += point;
      exact_products.push_back(exact_products.back() * point);
      expect_in(scans[0][i], exact_sum, sum += point);
      expect_in(scans[1][i], exact_products.back(), product *= point);
      expect_in(scans[2][i++], top = std::max(top, point));
    }
    expect_in(row_maxima(x.bounds)[0], top);
    expect_in(row_products(x.bounds)[0], exact_products.back(),
              std::accumulate(x.points.rbegin(), x.points.rend(), 1.0F, std::multiplies<>()));

    std::vector<int> order(x.points.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int column) { return x.points[column]; });
    const std::array sorted{sorted_rows(x.bounds), sorting_order(x.bounds, true)};
    for (Eigen::Index k = 0; const int column : order) {
      expect_in(sorted[0][k], x.points[column]);
      expect_in(sorted[1][k++], column);
    }
  }
}

TEST_P(Vocabulary, ConvolutionAndPoolingWithTwoUncertainSides) {
  for (int turn = 0; turn < 60; ++turn) {
    const std::int64_t stride = between(1, 3);
    const std::int64_t padding = between(0, 2);
    const std::int64_t dilation = between(1, 2);
    const Window window{{6}, {3}, {stride}, {padding}, {dilation}, between(0, 1) == 1};
    const Sample x = sample(4, 9, -2, 2);
    const Sample weights = sample(4, 3, -2, 2);
    const Sample bias = sample(1, 2, -50, 50);
    // Two groups, each of two channels and one output.
    const BoundedTensor y =
        convolve({x.bounds, {1, 4, 9}}, {weights.bounds, {2, 2, 3}}, {bias.bounds, {2}}, window);
    const Bounded pooled = row_maxima(windows({x.bounds, {4, 9}}, window, {-infinity, 0}).rows);
    for (int i = 0; i < 12; ++i) {
      Precise exact = bias.points[i / 6];
      float sum = bias.points[i / 6];
      for (int channel = i / 6 * 2; channel < i / 6 * 2 + 2; ++channel) {
        float top = -INFINITY;
        for (int pair = 0; pair < 27; ++pair) {
          const int from = pair / 3;
          const std::int64_t shift = pair % 3 * dilation - padding;
          if (window.is_transposed ? from * stride + shift != i % 6 : i % 6 * stride + shift != from)
            continue;
          exact += Precise(x.points[channel * 9 + from]) * weights.points[channel * 3 + pair % 3];
          sum += x.points[channel * 9 + from] * weights.points[channel * 3 + pair % 3];
          top = std::max(top, x.points[channel * 9 + from]);
        }
        expect_in(pooled[channel * 6 + i % 6], top);
      }
      expect_in(y.rows[i], exact, sum);
    }
  }
}

TEST_P(Vocabulary, IntegersAndIndicesFollowAnUncertainCast) {
  for (int turn = 0; turn < 60; ++turn) {
    const Sample table = sample(1, 200, -2, 2);
    const Sample real = sample(1, 30, 0, 49);
    const Bounded whole = truncated_to(DType::int32, real.bounds);
    const BoundedTensor positions(integer_add(integer_multiply(whole, {rules, {3, 0}}), {rules, {1, 0}}),
                                  {30});
    const BoundedTensor source(table.bounds, {200});
    const BoundedTensor values(real.bounds, {30});
    const std::array results{gather(source, positions).rows,
                             floor_divide(whole, {rules, {-7, 0}}),
                             integer_running_sums(whole),
                             wrapped_to(DType::int8, positions.rows),
                             scatter(source, positions, values).rows,
                             scatter_add(source, positions, values).rows};
    Floats written = table.points;
    Floats added = table.points;
    for (int i = 0, sum = 0; i < 30; ++i) {
      const int number = static_cast<int>(real.points[i]);
      expect_in(results[0][i], table.points[3 * number + 1]);
      expect_in(results[1][i], std::floor(number / -7.0));
      expect_in(results[2][i], sum += number);
      expect_in(results[3][i], static_cast<std::int8_t>(3 * number + 1));
      written[3 * number + 1] = real.points[i];
      added[3 * number + 1] += real.points[i];
    }
    for (int i = 0; i < 200; ++i) {
      expect_in(results[4][i], written[i]);
      expect_in(results[5][i], added[i]);
    }
  }
}

TEST_P(Vocabulary, AViewTakesItsElementsAndAPositionOutsideIsRejected) {
  const Sample x = sample(3, 4, -2, 2);
  const BoundedTensor tensor(x.bounds, {3, 4});
  const BoundedTensor part =
      viewed(tensor, View::dense({3, 4}).sliced(1, 1, 2, 2).permuted({1, 0}).broadcast_to({2, 2, 3}));
  for (int i = 0; i < 12; ++i) EXPECT_EQ(part.rows[i].value, x.bounds[i % 3 * 4 + 1 + i / 3 % 2 * 2].value);
  EXPECT_THROW(gather(tensor, {{rules, {12, 0}}, {}}), Rejection);
  EXPECT_THROW(integer_multiply({rules, {0x1p30, 0}}, {rules, {0x1p30, 0}}), std::range_error);
}

INSTANTIATE_TEST_SUITE_P(Grades, Vocabulary, testing::Values(Grade::strict, Grade::standard),
                         [](const auto& info) { return std::string(name_of(info.param)); });

}  // namespace
}  // namespace conformance
