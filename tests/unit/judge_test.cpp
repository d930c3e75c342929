// The verdict on whole outputs, made here in float32 with and without mistakes.
#include "harness/values/judge.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "tests/unit/support.hpp"

namespace conformance {
namespace {

using Sum = float (*)(std::span<const double>);

float square(double x) { return static_cast<float>(x) * static_cast<float>(x); }
float forwards(std::span<const double> x) {
  return std::accumulate(x.begin(), x.end(), 0.0F, [](float sum, double item) { return sum + square(item); });
}
float backwards_fused(std::span<const double> x) {
  return std::accumulate(x.rbegin(), x.rend(), 0.0F, [](float sum, double item) {
    return std::fma(static_cast<float>(item), static_cast<float>(item), sum);
  });
}
float pairwise(std::span<const double> x) {
  return x.size() == 1 ? square(x[0]) : pairwise(x.first(x.size() / 2)) + pairwise(x.subspan(x.size() / 2));
}

class NormVerdict : public testing::Test {
 protected:
  void prepare(DType type, std::size_t width = 128,
               const std::string& x = R"("fill": {"uniform": [-3, 3]})") {
    type_ = type;
    width_ = width;
    resolved_ = call_of(
        case_of("gated_rms_norm", fmt::format(R"("inputs": {{"X": {{"dtype": "{0}", "shape": [70, {1}], {2}}},
        "gate": {{"dtype": "{0}", "shape": [70, {1}], "fill": {{"uniform": [-5, 5]}}}},
        "scale": {{"dtype": "{0}", "shape": [{1}], "fill": {{"uniform": [0.2, 1.8]}}}}}})",
                                              name_of(type), width, x)));
  }

  std::vector<double> compute(Sum sum = forwards, bool round_twice = false) const {
    const auto in = [&](const char* name) { return numbers_in(resolved_.call.input(name)); };
    const std::vector<double> x = in("X"), gate = in("gate"), scale = in("scale");
    std::vector<double> y;
    for (std::size_t first = 0; first < x.size(); first += width_) {
      const float r =
          1 / std::sqrt(sum(std::span(x).subspan(first, width_)) / static_cast<float>(width_) + 1e-5F);
      for (std::size_t i = first; i < first + width_; ++i) {
        float normalised = static_cast<float>(x[i]) * r * static_cast<float>(scale[i - first]);
        if (round_twice) normalised = static_cast<float>(FloatFormat(type_).round(normalised));
        const auto z = static_cast<float>(gate[i]);
        y.push_back(normalised * (z / (1 + std::exp(-z))));
      }
    }
    return y;
  }

  Judgement verdict(const std::vector<double>& y, int threads = 1) const {
    return judge(*resolved_.op, resolved_.call, {{"Y", tensor_of(resolved_.call.outputs.at("Y"), y)}},
                 Grade::standard, threads);
  }
  std::int64_t failures(const std::vector<double>& y) const {
    return verdict(y).outputs.at("Y").stats.failed;
  }
  Element worst(const std::vector<double>& y, int threads = 1) const {
    return verdict(y, threads).outputs.at("Y").stats.worst.value_or(Element{});
  }

 private:
  DType type_ = DType::float32;
  std::size_t width_ = 0;
  ResolvedCall resolved_;
};

TEST_F(NormVerdict, PassesEverySummationOrder) {
  for (const DType type : kernel_floats) {
    for (const char* fill :
         {R"("fill": {"uniform": [-3, 3]})", R"("fill": {"uniform": [0.5, 3], "every": 1000})"}) {
      prepare(type, 1000, fill);
      for (const Sum sum : {forwards, backwards_fused, pairwise}) {
        EXPECT_EQ(verdict(compute(sum)).tightest, Grade::strict);
      }
    }
  }
}

TEST_F(NormVerdict, FailsOneWrongLastBit) {
  for (const DType type : {DType::float16, DType::bfloat16}) {
    prepare(type);
    std::vector<double> y = compute();
    const FloatFormat format(type);
    y[8000] = format.decode(format.encode(y[8000]) ^ 1U);
    EXPECT_EQ(failures(y), 1);
    for (const int threads : {1, 3}) {
      EXPECT_EQ(worst(y, threads).index, (Shape{62, 64}));
      EXPECT_EQ(worst(y, threads).ulps, 1);
    }
    EXPECT_EQ(worst(y).inputs.at(1).index, Shape{64});
  }
}

TEST_F(NormVerdict, FailsTruncation) {
  prepare(DType::bfloat16);
  std::vector<double> y = compute();
  for (double& x : y) {
    x = std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(x)) & 0xFFFF0000U);
  }
  EXPECT_GT(failures(y), std::ssize(y) * 4 / 10);
}

TEST_F(NormVerdict, FailsDoubleRoundingAndNamesTheGradeThatAllowsIt) {
  prepare(DType::float16);
  EXPECT_GT(failures(compute(forwards, true)), 70 * 128 / 5);
  EXPECT_EQ(verdict(compute(forwards, true)).tightest, Grade::storage);
}

TEST_F(NormVerdict, FailsASwallowedNanAndAnErrorBesideOne) {
  prepare(DType::float16, 128,
          R"("fill": {"uniform": [-3, 3]}, "patches": [{"at": [3, 9], "value": "nan"}])");
  std::vector<double> y = compute();
  EXPECT_EQ(failures(y), 0);
  y[5] += 1;
  EXPECT_EQ(failures(y), 1);
  y[400] = 0;
  EXPECT_EQ(failures(y), 2);
  EXPECT_EQ(worst(y).expected, "nan");
  EXPECT_EQ(verdict(y).tightest, std::nullopt);
}

TEST_F(NormVerdict, AnOverflowingSumMayGiveZerosOrTheTruthButNothingBetween) {
  prepare(DType::float32, 8, R"("fill": {"constant": 1e20})");
  const std::vector<double> zeros = compute();
  EXPECT_EQ(zeros[0], 0);
  EXPECT_EQ(failures(zeros), 0);
  EXPECT_TRUE(verdict(zeros).outputs.at("Y").zeros_pass);

  prepare(DType::float32, 8, R"("fill": {"constant": 1e10})");
  std::vector<double> truth = compute();
  EXPECT_EQ(failures(zeros), 70 * 8);
  prepare(DType::float32, 8, R"("fill": {"constant": 1e20})");
  EXPECT_EQ(failures(truth), 0);
  truth[0] /= 2;
  EXPECT_EQ(failures(truth), 1);
}

TEST(Verdict, InfinitiesAndZerosMatchBySign) {
  const ResolvedCall resolved =
      call_of(case_of("mul", R"("inputs": {"A": {"dtype": "f16", "shape": [3], "values": [300, 0, 255]},
                                                              "B": {"dtype": "f16", "shape": [], "values": [-256]}})"));
  const auto failures = [&](const std::vector<double>& c, Grade grade = Grade::strict) {
    return judge(*resolved.op, resolved.call, {{"C", tensor_of(resolved.call.outputs.at("C"), c)}}, grade, 1)
        .outputs.at("C")
        .stats.failed;
  };
  EXPECT_EQ(failures({-INFINITY, -0.0, -65280}), 0);
  EXPECT_EQ(failures({INFINITY, 0.0, -INFINITY}), 3);
  EXPECT_EQ(failures({-65504, -0.0, NAN}), 2);
  EXPECT_EQ(failures({-INFINITY, 0.0, -65280}, Grade::standard), 0);
  EXPECT_EQ(failures({INFINITY, 0.0, -INFINITY}, Grade::storage), 2);
}

}  // namespace
}  // namespace conformance
