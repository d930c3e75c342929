// Real float32 evaluations, in random orders, must stay inside the bounds; and the bounds must not be slack.
#include "reference/numbers/bound.hpp"

#include <gtest/gtest.h>

#include <random>

#include "reference/numbers/number_format.hpp"
#include "reference/operators/moe_routing.hpp"
#include "tests/unit/float32.hpp"

namespace conformance {
namespace {

const Arithmetic strict(Grade::strict, DType::float32);
const Arithmetic standard(Grade::standard, DType::float32);

TEST(Bound, ProductHoldsInEveryAssociation) {
  std::mt19937 random(2);
  const std::vector<float> specials{0.0F, -0.0F, INFINITY, -INFINITY, NAN};
  int constrained = 0;
  for (int trial = 0; trial < 60000; ++trial) {
    std::vector<float> factors(2 + random() % 4);
    const unsigned spread = trial % 3 == 0 ? 276 : trial % 3 == 1 ? 120 : 10;
    std::vector<Bound> exact;
    std::vector<Bound> flushable;
    for (float& x : factors) {
      x = std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random),
                     static_cast<int>(random() % spread) - static_cast<int>(spread * 54 / 100));
      if (random() % 30 == 0) x = specials[random() % specials.size()];
      exact.push_back(strict.load(x));
      flushable.push_back(standard.load(x));
    }
    constrained += strict.product(exact).is_unconstrained() ? 0 : 1;
    ASSERT_TRUE(allows(strict.product(exact), in_random_order(factors, random, std::multiplies()))) << trial;
    ASSERT_TRUE(allows(
        standard.product(flushable),
        in_random_order(factors, random, [](float a, float b) { return flushed(flushed(a) * flushed(b)); })))
        << trial;
  }
  EXPECT_GT(constrained, 50000);
}

TEST(Bound, SumHoldsInEveryOrder) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<float> terms(1 + random() % 300);
    double values = 0;
    double magnitudes = 0;
    for (float& x : terms) {
      x = trial % 2 == 0 ? 0.1F : std::normal_distribution<float>()(random);
      values += x;
      magnitudes += std::fabs(x);
    }
    ASSERT_TRUE(allows(strict.sum(values, 0, magnitudes, std::ssize(terms)),
                       in_random_order(terms, random, std::plus())));
  }
}

TEST(Bound, DotHoldsInEveryOrderAndIsExactOnlyWhenItMustBe) {
  std::mt19937 random(6);
  int exact = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    // From few bits to too many for an exact sum, and from ordinary sizes to subnormal products.
    const auto count = static_cast<Eigen::Index>(1 + random() % 64);
    const int range = 2 << trial % 14;
    Bounded x(strict, 1, count);
    Array weights(1, count);
    std::vector<float> products;
    for (Eigen::Index i = 0; i < count; ++i) {
      const auto draw = [&] {
        const int value = static_cast<int>(random() % 65536) % range - range / 3;
        return static_cast<float>(value);
      };
      x.set(i, {std::ldexp(draw(), trial % 5 == 0 ? -145 : -3)});
      weights(0, i) = draw() / 1024;
      products.push_back(static_cast<float>(x[i].value) * static_cast<float>(weights(0, i)));
    }
    const Bound dot = dot_rows(x, weights)[0];
    exact += dot.radius == 0 ? 1 : 0;
    ASSERT_TRUE(allows(dot, in_random_order(products, random, std::plus()))) << trial;
  }
  EXPECT_GT(exact, 1000);
  EXPECT_LT(exact, 2400);
}

TEST(Bound, ExpHoldsDownToItsCertainZero) {
  for (int i = 0; i < 120000; ++i) {
    const float x = static_cast<float>(-i) / 1000;
    ASSERT_TRUE(allows(strict.exp({x}), std::exp(x))) << x;
  }
  EXPECT_TRUE(strict.exp({-108}).is_exact_zero());
  EXPECT_FALSE(allows(strict.exp({-90}), 0));
  EXPECT_TRUE(allows(standard.exp({-90}), 0));
}

TEST(Bound, ExpOfAWideIntervalHoldsBothEnds) {
  EXPECT_TRUE(allows(strict.exp({-760, 700}), std::exp(-60.0F)));
  EXPECT_TRUE(allows(strict.exp({760, 700}), std::exp(60.0F)));
}

TEST(Bound, AFlushedSubnormalNeitherGrowsNorChangesSign) {
  const float x = 0x1p-130F;
  const Bound loaded = standard.load(x);
  const Bound formed = standard.product(std::vector<Bound>{{0x1p-65}, {0x1p-65}});
  for (const Bound bound :
       {loaded, formed, standard.add(loaded, {0}), standard.sum(x, 0, x, 4), standard.dot(x, 0, x, 4),
        standard.divide({0x1p-65}, {0x1p65}), standard.exp({std::log(double{x})}),
        strict.sigmoid({std::log(double{x})}), strict.softplus({std::log(double{x})})}) {
    EXPECT_TRUE(allows(bound, x) && allows(bound, 0));
    EXPECT_FALSE(allows(bound, 1.01F * x) || allows(bound, -0.01F * x));
  }
}

TEST(Bound, FastDivisionByAHugeNumberGivesZero) {
  EXPECT_TRUE(allows(standard.divide({0x1p120}, {0x1.8p126}), 0));
  EXPECT_FALSE(allows(standard.divide({0x1p120}, {0x1p126}), 0));
  EXPECT_FALSE(allows(strict.divide({0x1p120}, {0x1.8p126}), 0));
}

TEST(Routing, TakesAnyChoiceWithinTheBoundsAndNoOther) {
  const auto accepts = [](const std::vector<double>& logits, const std::vector<std::int64_t>& experts) {
    Bounded row(strict, 1, std::ssize(logits));
    for (Eigen::Index i = 0; i < row.size(); ++i) row.set(i, {logits[static_cast<std::size_t>(i)]});
    return moe::Router{std::ssize(experts), false, {}}.route(row, experts).experts == experts;
  };
  EXPECT_TRUE(accepts({1e-9, 2e-9, -1}, {0, 1}));
  EXPECT_TRUE(accepts({1e-9, 2e-9, -1}, {1, 0}));
  EXPECT_FALSE(accepts({1e-5, 2e-5, -1}, {0, 1}));
  EXPECT_FALSE(accepts({1, 1, -1}, {1, 0}));
  EXPECT_TRUE(accepts({-300, -200, 0}, {2, 0}));
  EXPECT_FALSE(accepts({-300, -200, 0}, {2, 1}));
  EXPECT_FALSE(accepts({1, 0, -1}, {0, 0}));
  EXPECT_FALSE(accepts({1, 0, -1}, {0, 3}));
  EXPECT_FALSE(accepts({1, 0, -1}, {-1, 0}));
  EXPECT_FALSE(accepts({0, 5, -infinity}, {1, 0}));
}

TEST(Bound, SumBoundIsNearlyReached) {
  // Each small term is just under half a step, and is lost.
  const double term = 0x1p-24 * (1 - 0x1p-10);
  const Bound sum = strict.sum(1 + 999 * term, 0, 1 + 999 * term, 1000);
  EXPECT_TRUE(allows(sum, 1.0F));
  EXPECT_FALSE(allows(sum, 1.0F - 0x1p-22F));
}

TEST(Bound, ActivationsAllowTheUsualFormulasAtTheirGrades) {
  for (std::uint64_t bits = 0; bits < 1ULL << 32; bits += 8191) {
    const auto x = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    const float e = std::exp(-std::fabs(x));
    ASSERT_TRUE(allows(strict.sigmoid(strict.load(x)), 1 / (1 + std::exp(-x)))) << x;
    ASSERT_TRUE(allows(strict.sigmoid(strict.load(x)), (x > 0 ? 1 : e) / (1 + e))) << x;
    ASSERT_TRUE(allows(strict.softplus(strict.load(x)), std::fmax(x, 0.0F) + std::log1p(e))) << x;
    ASSERT_TRUE(allows(standard.sigmoid(standard.load(x)), x > 0 ? 1 / (1 + e) : 1 - 1 / (1 + e))) << x;
    ASSERT_TRUE(allows(standard.sigmoid(standard.load(x)), 0.5F * std::tanh(0.5F * x) + 0.5F)) << x;
    ASSERT_TRUE(allows(standard.softplus(standard.load(x)), std::fmax(x, 0.0F) + std::log(1 + e))) << x;
  }
}

TEST(Bound, TailsAreHeldAsTheGradesSay) {
  EXPECT_FALSE(allows(strict.sigmoid({-17}), 0));
  EXPECT_FALSE(allows(strict.softplus({-87}), 0));
  EXPECT_TRUE(allows(strict.softplus({-88}), 0));
  EXPECT_TRUE(allows(standard.sigmoid({-17}), 0));
  EXPECT_FALSE(allows(standard.sigmoid({-30}), 3 * std::exp(-30.0F)));
  EXPECT_FALSE(allows(standard.softplus({100}), INFINITY));
  EXPECT_FALSE(allows(standard.sigmoid({100}), NAN));
}

TEST(Bound, OpenOutcomesAreUnconstrainedAndCertainOnesAreNot) {
  const Bound near_zero{1e-9, 1e-8};
  EXPECT_TRUE(strict.product(std::vector<Bound>{near_zero, {infinity}}).is_unconstrained());
  EXPECT_TRUE(strict.product(std::vector<Bound>{{1e30}, {1e30}, {1e-30}}).is_unconstrained());
  EXPECT_TRUE(strict.divide({1}, near_zero).is_unconstrained());
  EXPECT_TRUE(strict.rsqrt(near_zero).is_unconstrained());
  EXPECT_TRUE(std::isnan(strict.product(std::vector<Bound>{{0}, {infinity}}).value));
  EXPECT_TRUE(std::isnan(strict.add(Bound::unconstrained(), {NAN}).value));
  EXPECT_FALSE(allows(strict.product(std::vector<Bound>{{1e30}, {1e30}}), 3e38F));
}

TEST(Bound, AnInfiniteSumIsOpenIfItsFiniteTermsCanOverflowTheOtherWay) {
  Bounded terms = zeros(strict, 2, 3);
  terms.value << infinity, -3e38, -3e38, infinity, 3e38, 3e38;
  for (const Bounded& sums : {row_sums(terms), dot_rows(terms, Array::Ones(1, 3))}) {
    EXPECT_TRUE(sums[0].is_unconstrained());
    EXPECT_EQ(sums[1].value, infinity);
  }
}

TEST(Bound, VectorisedRunsAgreeWithSingleNumbers) {
  std::mt19937_64 random(9);
  const auto number = [&](int spread) {
    const double size = std::ldexp(1 + static_cast<double>(random() % 4096) / 4096,
                                   static_cast<int>(random() % (2UL * spread)) - spread);
    return std::array{
        size, -size, size, -size, size, 0.0, infinity, std::nan("")}[random() % (random() % 8 == 0 ? 8 : 5)];
  };
  const auto expect_same = [](Bound a, Bound b) {
    for (const auto& [x, y] : {std::pair{a.value, b.value}, {a.radius, b.radius}}) {
      ASSERT_TRUE(x == y || (std::isnan(x) && std::isnan(y)) || std::fabs(x - y) <= 0x1p-46 * std::fabs(y))
          << x << " " << y;
    }
  };
  for (const Grade grade : {Grade::strict, Grade::standard, Grade::storage}) {
    const Arithmetic rules(grade, DType::float16);
    const auto matrix = [&](Eigen::Index rows, Eigen::Index columns, int spread) {
      Bounded x(rules, rows, columns);
      for (Eigen::Index i = 0; i < x.size(); ++i) {
        const double value = number(spread);
        x.set(i, {value, std::isfinite(value) && random() % 2 == 0
                             ? std::ldexp(std::fabs(value), -static_cast<int>(random() % 30))
                             : 0});
      }
      return x;
    };
    const Bounded whole = matrix(9, 600, 11), row = matrix(1, 600, 80), column = matrix(9, 1, 4);
    const Bounded products = product({whole, row, column}), sigmoids = sigmoid(whole);
    for (Eigen::Index i = 0; i < whole.size(); ++i) {
      expect_same(products[i], rules.product(std::array{whole[i], row[i % 600], column[i / 600]}));
      expect_same(sigmoids[i], rules.sigmoid(whole[i]));
    }
    for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
      const Bounded wide = matrix(9, 600, dtype == DType::float16 ? 30 : 160);
      const Bounded rounded = round_to(dtype, wide), sums = add_in(dtype, wide, whole),
                    scaled = multiply_in(dtype, wide, whole);
      for (Eigen::Index i = 0; i < whole.size(); ++i) {
        expect_same(rounded[i], rules.round_to(dtype, wide[i]));
        expect_same(sums[i], rules.add_in(dtype, wide[i], whole[i]));
        expect_same(scaled[i], rules.multiply_in(dtype, wide[i], whole[i]));
      }
    }
  }
}

TEST(Bound, TabledSigmoidsAreTheComputedOnes) {
  for (const DType storage : {DType::float16, DType::bfloat16}) {
    for (const Grade grade : {Grade::strict, Grade::standard, Grade::storage}) {
      const Arithmetic rules(grade, storage);
      for (std::uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
        const double x = FloatFormat(storage).decode(bits);
        // The last two must not be taken for the first.
        for (const Bound input : {Bound{x, 0}, {x * (1 + 0x1p-11), 0}, {x, std::fabs(x) * 0x1p-20}}) {
          if (!std::isfinite(x)) continue;
          const Bound found = sigmoid(Bounded(rules, input))[0];
          const Bound computed = rules.sigmoid(input);
          ASSERT_TRUE(found.radius == computed.radius ||
                      std::fabs(found.radius - computed.radius) <= 0x1p-46 * computed.radius)
              << x;
          ASSERT_NEAR(found.value, computed.value, 0x1p-46 * computed.value) << x;
        }
      }
    }
  }
}

}  // namespace
}  // namespace conformance
