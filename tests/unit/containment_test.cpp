// Whatever float32 makes of any point of the operands' intervals must lie in the result's.
#include <gtest/gtest.h>

#include <numeric>

#include "reference/numbers/number_format.hpp"
#include "reference/operators/attention.hpp"
#include "reference/operators/moe_routing.hpp"
#include "reference/operators/recurrent_state.hpp"
#include "tests/unit/float32.hpp"

namespace conformance {
namespace {

/// A value that an evaluation has, and what the reference knows of it.
struct Operand {
  float actual;
  Bound known;
};

class Containment : public testing::TestWithParam<Grade> {
 protected:
  double between(double low, double high) { return std::uniform_real_distribution(low, high)(random_); }
  bool coin() { return random_() % 2 == 0; }

  /// Of any size from 2^lowest to 2^highest, and exact or anywhere in an interval of any width.
  Operand operand(double lowest, double highest, bool exact = false) {
    const auto actual = static_cast<float>(std::exp2(between(lowest, highest)) * (coin() ? 1 : -1));
    const double radius = exact || coin() ? 0 : std::fabs(actual) * std::exp2(between(-26, 4));
    const double offset = coin() ? between(-1, 1) : coin() ? 1 - 0x1p-20 : 0x1p-20 - 1;
    return {maybe_flushed(actual), rules_.load(Bound{actual + radius * offset, radius})};
  }
  Operand any_operand() {
    const auto [lowest, highest] =
        std::array<std::pair<double, double>, 4>{{{-149, 127.9}, {-149, -120}, {120, 127.9}, {-4, 10}}}.at(
            random_() % 4);
    return operand(lowest, highest);
  }

  float maybe_flushed(float x) { return rules_.flushes() && coin() ? flushed(x) : x; }
  /// An intermediate, as the grade may keep it.
  float kept(float x) {
    const bool stores = rules_.storage_unit() > 0 && coin();
    return maybe_flushed(stores ? static_cast<float>(FloatFormat(DType::bfloat16).round(x)) : x);
  }
  float exponential(float x) { return rules_.flushes() && coin() ? std::exp2(x * 1.44269504F) : std::exp(x); }
  float sum_of(std::vector<float> terms) {
    return in_random_order(std::move(terms), random_, [&](float a, float b) { return maybe_flushed(a + b); });
  }

  Bounded matrix(int rows, int columns, double size, std::vector<float>& actual) {
    Bounded known(rules_, rows, columns);
    for (Eigen::Index i = 0; i < known.size(); ++i) {
      const Operand item = operand(size - 3, size, true);
      known.set(i, item.known);
      actual.push_back(item.actual);
    }
    return known;
  }

  void expect_inside(Bound bound, float x, const char* what) {
    ++checked_;
    constrained_ += bound.is_unconstrained() ? 0 : 1;
    if (allows(bound, x) || HasFailure()) return;
    ADD_FAILURE() << what << ": " << x << " is outside " << bound.value << " +- " << bound.radius;
  }
  void TearDown() override { EXPECT_GT(constrained_, checked_ / 2); }

  std::mt19937 random_{11};
  Arithmetic rules_{GetParam(), DType::bfloat16};
  int checked_ = 0;
  int constrained_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Grades, Containment,
                         testing::Values(Grade::strict, Grade::standard, Grade::storage));

TEST_P(Containment, OfSingleOperations) {
  for (int trial = 0; trial < 100000; ++trial) {
    const auto [a, x] = any_operand();
    const auto [b, y] = any_operand();
    const auto [c, z] = any_operand();
    expect_inside(rules_.add(x, y), kept(a + b), "add");
    expect_inside(rules_.product(std::array{x, y}), kept(a * b), "product");
    expect_inside(rules_.product(std::array{x, y, z}), kept(a * kept(b * c)), "product of three");
    expect_inside(rules_.divide(x, y), kept(a / b), "divide");
    if (rules_.flushes() && std::fabs(b) > 0x1p126F) expect_inside(rules_.divide(x, y), a * 0, "__fdividef");
    expect_inside(rules_.exp(x), kept(exponential(a)), "exp");
    expect_inside(rules_.rsqrt(x), kept(1 / kept(std::sqrt(a))), "rsqrt");
    expect_inside(rules_.sigmoid(x), maybe_flushed(1 / (1 + exponential(-a))), "sigmoid");
    expect_inside(rules_.softplus(x),
                  maybe_flushed(std::fmax(a, 0.0F) + std::log1p(exponential(-std::fabs(a)))), "softplus");
  }
}

TEST_P(Containment, OfFixedRoundings) {
  for (int trial = 0; trial < 100000; ++trial) {
    const DType dtype = std::array{DType::float32, DType::float16, DType::bfloat16}.at(trial % 3);
    const auto stored = [&](double exact) {
      const bool flushes = rules_.flushes() && std::fabs(exact) < 0x1p-126 && coin();
      return static_cast<float>(FloatFormat(dtype).round(flushes ? exact * 0 : exact));
    };
    const auto [a, x] = any_operand();
    const auto [b, y] = any_operand();
    expect_inside(rules_.round_to(dtype, x), stored(a), "round_to");
    expect_inside(rules_.add_in(dtype, x, y), stored(double{a} + b), "add_in");
    expect_inside(rules_.multiply_in(dtype, x, y), stored(double{a} * b), "multiply_in");
  }
}

TEST_P(Containment, OfSumsAndDots) {
  for (int trial = 0; trial < 10000; ++trial) {
    const auto count = static_cast<Eigen::Index>(1 + random_() % (trial % 2 == 0 ? 4 : 40));
    const double size = std::array{-124.0, -140.0, 0.0, 124.0}.at(random_() % 4);
    Bounded known(rules_, 1, count);
    Array weights(1, count);
    std::vector<float> terms;
    std::vector<float> products;
    for (Eigen::Index i = 0; i < count; ++i) {
      const auto [a, x] = operand(size - 6, size, trial % 3 == 0);
      known.set(i, x);
      terms.push_back(a);
      weights(0, i) = operand(-6, 2, true).actual;
      products.push_back(maybe_flushed(a * static_cast<float>(weights(0, i))));
    }
    expect_inside(row_sums(known)[0], count > 1 ? kept(sum_of(terms)) : terms[0], "sum");
    expect_inside(dot_rows(known, weights)[0], kept(sum_of(products)), "dot");
  }
}

TEST_P(Containment, OfAnOnlineSoftmax) {
  for (int trial = 0; trial < 3000; ++trial) {
    const int count = 1 + static_cast<int>(random_() % 40);
    const int width = 1 + static_cast<int>(random_() % 8);
    std::vector<float> q;
    std::vector<float> k;
    std::vector<float> v;
    const Bounded query = matrix(1, width, trial % 7 == 0 ? -125 : between(-3, 8), q);
    const Bounded keys = matrix(count, width, between(-3, 3), k);
    const Bounded values = matrix(count, 1, trial % 5 == 0 ? -124 : between(-20, 20), v);
    const auto scale = static_cast<float>(between(0.05, 2));

    float top = -INFINITY;
    float total = 0;
    float weighted = 0;
    for (int j = 0; j < count; ++j) {
      std::vector<float> products(width);
      for (int d = 0; d < width; ++d) products.at(d) = maybe_flushed(q.at(d) * k.at(j * width + d));
      const float score = kept(scale * sum_of(products));
      const float rescale = maybe_flushed(exponential(top - std::max(top, score)));
      top = std::max(top, score);
      const float weight = maybe_flushed(exponential(score - top));
      total = total * rescale + weight;
      const auto narrow = static_cast<float>(FloatFormat(DType::bfloat16).round(weight));
      weighted =
          maybe_flushed(weighted * rescale + maybe_flushed((rules_.flushes() ? narrow : weight) * v.at(j)));
    }
    ScaleErrors unused;
    expect_inside(attend(query, keys, values, count, {scale}, unused)[0], maybe_flushed(weighted / total),
                  "attend");
  }
}

TEST_P(Containment, OfACapABiasAndASink) {
  for (int trial = 0; trial < 5000; ++trial) {
    const int count = 1 + static_cast<int>(random_() % 12);
    std::vector<float> q;
    std::vector<float> k;
    std::vector<float> v;
    std::vector<float> bias;
    const Bounded query = matrix(1, 1, between(-10, 8), q);
    const Bounded keys = matrix(count, 1, between(-3, 3), k);
    const Bounded values = matrix(count, 1, between(-20, 20), v);
    const auto scale = static_cast<float>(between(0.05, 2));
    const auto cap = coin() ? 0 : static_cast<float>(between(0.5, 50));
    const Operand sink = operand(-3, 6, true);
    const Scoring scoring{scale, cap, matrix(1, count, between(-3, 6), bias), sink.known};

    std::vector<float> scores{sink.actual};
    for (int j = 0; j < count; ++j) {
      const float product = q.at(0) * k.at(j);
      if (cap == 0) {
        scores.push_back(
            kept(coin() ? product * scale + bias.at(j) : (product + bias.at(j) / scale) * scale));
        continue;
      }
      const float x = coin() ? product * scale / cap : product * (scale * (1 / cap));
      const float bent = rules_.flushes() && coin() ? 2 / (1 + exponential(-2 * x)) - 1 : std::tanh(x);
      scores.push_back(kept(kept(cap * bent) + bias.at(j)));
    }
    const float top = std::ranges::max(scores);
    std::vector<float> weights;
    std::vector<float> terms;
    for (int j = 0; j <= count; ++j) {
      weights.push_back(maybe_flushed(exponential(scores.at(j) - top)));
      if (j > 0) terms.push_back(maybe_flushed(weights.back() * v.at(j - 1)));
    }
    ScaleErrors unused;
    expect_inside(attend(query, keys, values, count, scoring, unused)[0],
                  maybe_flushed(sum_of(terms) / sum_of(weights)), "attend");
  }
}

TEST_P(Containment, OfSigmoidRouting) {
  for (int trial = 0; trial < 5000; ++trial) {
    const int experts = 4 + static_cast<int>(random_() % 20);
    std::vector<float> logits;
    std::vector<float> bias;
    const Bounded known = matrix(1, experts, between(-3, 5), logits);
    // A large bias rounds the scores away, so that many ranks tie.
    const moe::Router router{3, true, matrix(1, experts, between(-30, 26), bias)};
    std::vector<float> scores = logits;
    for (float& score : scores) score = 1 / (1 + exponential(-score));
    std::vector<std::int64_t> chosen(experts);
    std::iota(chosen.begin(), chosen.end(), 0);
    std::ranges::stable_sort(chosen, std::greater(),
                             [&](std::int64_t e) { return scores.at(e) + bias.at(e); });
    chosen.resize(3);

    const moe::Route route = router.route(known, chosen);
    ASSERT_EQ(route.experts, chosen);
    const float total = sum_of({scores.at(chosen[0]), scores.at(chosen[1]), scores.at(chosen[2])});
    for (int slot = 0; slot < 3; ++slot) {
      expect_inside(route.weights[slot],
                    static_cast<float>(FloatFormat(DType::bfloat16).round(scores.at(chosen[slot]) / total)),
                    "weight");
    }
  }
}

TEST_P(Containment, OfAGatedDeltaRule) {
  for (int trial = 0; trial < 500; ++trial) {
    const int rows = 1 + static_cast<int>(random_() % 8);
    const double size = trial % 5 == 0 ? -123 : between(-10, 10);
    std::vector<float> state;
    RecurrentState known(matrix(rows, 1, size, state));
    const auto column = [&](double largest) {
      return RecurrentState::Column::NullaryExpr(rows,
                                                 [&] { return operand(largest - 3, largest, true).actual; })
          .eval();
    };
    const auto with_state = [&](const RecurrentState::Column& weights) {
      std::vector<float> products(rows);
      for (int i = 0; i < rows; ++i) products.at(i) = kept(static_cast<float>(weights[i]) * state.at(i));
      return kept(sum_of(products));
    };
    for (int token = 0; token < 30; ++token) {
      const RecurrentState::Column decay = -column(trial % 3 == 0 ? 7 : -2).abs();
      const RecurrentState::Column key = column(trial % 2 == 0 ? -1 : 1);
      const RecurrentState::Column query = column(1);
      const float value = operand(size - 3, size, true).actual;
      const auto beta = static_cast<float>(between(0, 1));
      known.decay(decay);
      for (int i = 0; i < rows; ++i)
        state.at(i) = kept(state.at(i) * kept(exponential(static_cast<float>(decay[i]))));
      float change = value;
      if (trial % 4 == 0) {
        known.add(key, RecurrentState::Row::Constant(1, value));
      } else {
        known.add_delta(key, RecurrentState::Row::Constant(1, value), beta);
        change = kept(beta * kept(value - with_state(key)));
      }
      for (int i = 0; i < rows; ++i) {
        state.at(i) = kept(state.at(i) + kept(static_cast<float>(key[i]) * change));
        expect_inside(known.bounds()[i], state.at(i), "state");
      }
      expect_inside(known.read(query, 0.25)[0], kept(0.25F * with_state(query)), "output");
    }
  }
}

}  // namespace
}  // namespace conformance
