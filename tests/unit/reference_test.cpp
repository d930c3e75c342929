// The references' values and roundings against MPFR.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>

#include "reference/model/evaluation.hpp"
#include "tests/unit/precise.hpp"
#include "tests/unit/support.hpp"

namespace conformance {
namespace {

std::uint64_t bits_of(double x) { return std::bit_cast<std::uint64_t>(x); }

std::vector<Expectation> expectations_of(const ResolvedCall& resolved, DType type,
                                         Grade grade = Grade::strict) {
  Evaluation evaluation(Arithmetic(grade, type));
  evaluation.run_with_true_values(*resolved.op, resolved.call);
  return evaluation.expectations();
}

std::string tensor_text(const char* name, std::string_view dtype, const char* shape, const char* fill) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": {}, "fill": {}}})", name, dtype, shape, fill);
}

void expect_close(const Expectation& expected, std::size_t i, const Precise& truth) {
  const double wanted = truth.to_double();
  ASSERT_NEAR(expected.true_value(static_cast<Eigen::Index>(i)), wanted, 1e-13 * std::fabs(wanted))
      << "element " << i;
}

TEST(NumberFormat, RoundsLikeMpfr) {
  std::mt19937_64 random(1);
  for (const DType dtype : kernel_floats) {
    const FloatFormat format(dtype);
    for (int i = 0; i < 20000; ++i) {
      // Short significands hit the ties, and the nudge lands just beside them.
      const auto significand = static_cast<double>(random() >> (38 + random() % 22)) * (i % 2 == 0 ? 1 : -1);
      const double x =
          std::ldexp(significand, static_cast<int>(random() % 300) - 175) * (1 + (i % 3 - 1) * 0x1p-50);
      ASSERT_EQ(bits_of(format.round(x)), bits_of(Precise(x).rounded_to(dtype)))
          << name_of(dtype) << " " << x;
    }
  }
}

TEST(NumberFormat, TheQuickTestOfRoundingNeverSaysYesWrongly) {
  std::mt19937_64 random(4);
  for (const DType dtype : kernel_floats) {
    const FloatFormat format(dtype);
    int sure = 0;
    for (std::uint32_t upper = 0; upper <= 0xFFFF; ++upper) {
      const std::uint32_t lower = std::array{0U, 1U, 0xFFFFU}[random() % 3];
      const std::uint32_t bits = dtype == DType::float32 ? upper << 16 | lower : upper;
      const double x = format.decode(bits);
      std::vector<double> ends{
          x, -x, 0.0, -0.0, infinity, -infinity, std::nan(""), 2 * x, x * (1 + format.unit_roundoff() / 2)};
      for (const double tie : {(x + format.decode(bits - 1)) / 2, (x + format.decode(bits + 1)) / 2}) {
        ends.insert(ends.end(), {tie, std::nextafter(tie, infinity), std::nextafter(tie, -infinity)});
      }
      for (const double end : ends) {
        for (const auto& [low, high] : {std::pair{x, end}, {end, x}, {end, end}}) {
          if (!format.surely_encodes(low, high, bits)) continue;
          ++sure;
          ASSERT_TRUE(format.encode(low) == bits && format.encode(high) == bits && std::isfinite(end))
              << bits << " " << end;
        }
      }
    }
    EXPECT_GT(sure, 600000);
  }
}

TEST(NumberFormat, Every16BitPatternSurvives) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const FloatFormat format(dtype);
    for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
      const std::uint32_t again = format.encode(format.decode(bits));
      ASSERT_TRUE(format.is_nan(bits) ? format.is_nan(again) : again == bits) << bits;
    }
  }
  EXPECT_EQ(FloatFormat(DType::float16).largest(), 65504);
}

TEST(Evaluation, LoadsEveryTypeAsItsNumbers) {
  const Evaluation evaluation(Arithmetic(Grade::standard, DType::float32));
  for (const DTypeInfo& info : all_dtypes) {
    const TensorSpec spec{info.dtype, {3}};
    const Tensor tensor =
        is_float(info.dtype) ? tensor_of(spec, {0, 1, 96}) : Tensor::of_integers(spec, {0, 1, 96});
    const Bounded loaded = evaluation.load(tensor, 3);
    EXPECT_TRUE((loaded.value == Array{{0, 1, 96}}).all() && (loaded.radius == 0).all()) << info.name;
  }
}

TEST(Evaluation, KeepsTheTrueValueOfWhatMayBeFlushed) {
  const ResolvedCall resolved =
      call_of(case_of("mul", R"("inputs": {"A": {"dtype": "float32", "shape": [1], "values": [1e-40]},
                                                    "B": {"dtype": "float32", "shape": [1], "values": [1e30]}})"));
  const Expectation product = expectations_of(resolved, DType::float32, Grade::standard)[0];
  const float exact = 1e-40F * 1e30F;
  EXPECT_EQ(product.true_value(0), exact);
  EXPECT_TRUE(product.admits(0, exact) && product.admits(0, 0));
  EXPECT_FALSE(product.admits(0, exact / 2));
}

TEST(Reference, LinearAttentionGateAgreesWithMpfr) {
  for (const DType type : kernel_floats) {
    const char* wide = R"({"uniform": [-120, 120]})";
    const ResolvedCall resolved =
        call_of(case_of("linear_attention_gate",
                        fmt::format(R"("outputs": ["decay", "beta"], "inputs": {{{}, {}, {}, {}}})",
                                    tensor_text("a", name_of(type), "[90, 7]", wide),
                                    tensor_text("b", name_of(type), "[90, 7]", wide),
                                    tensor_text("dt_bias", "float32", "[7]", R"({"uniform": [-2, 2]})"),
                                    tensor_text("decay_scale", "float32", "[7]", wide))));
    const auto in = [&](const char* name) { return numbers_in(resolved.call.input(name)); };
    const std::vector<double> a = in("a"), b = in("b"), bias = in("dt_bias"), scale = in("decay_scale");
    const std::vector<Expectation> expected = expectations_of(resolved, type);
    for (std::size_t i = 0; i < a.size(); ++i) {
      expect_close(expected[0], i, scale[i % 7] * (Precise(a[i]) + bias[i % 7]).softplus());
      expect_close(expected[1], i, Precise(b[i]).sigmoid());
    }
  }
}

TEST(Reference, GatedRmsNormAgreesWithMpfr) {
  for (const DType type : kernel_floats) {
    for (const bool silu : {true, false}) {
      const ResolvedCall resolved = call_of(case_of(
          "gated_rms_norm",
          fmt::format(R"("attrs": {{"epsilon": 0.125, "activation": "{}"}}, "inputs": {{{}, {}, {}}})",
                      silu ? "swish" : "sigmoid",
                      tensor_text("X", name_of(type), "[6, 74]", R"({"normal": [0, 1]})"),
                      tensor_text("gate", name_of(type), "[6, 74]", R"({"uniform": [-100, 40]})"),
                      tensor_text("scale", name_of(type), "[37]", R"({"uniform": [-2, 2]})"))));
      const auto in = [&](const char* name) { return numbers_in(resolved.call.input(name)); };
      const std::vector<double> x = in("X"), gate = in("gate"), scale = in("scale");
      const Expectation expected = expectations_of(resolved, type)[0];
      for (std::size_t i = 0; i < x.size(); ++i) {
        Precise sum = 0;
        for (std::size_t k = i - i % 37; k < i - i % 37 + 37; ++k) sum += Precise(x[k]) * x[k];
        expect_close(expected, i,
                     x[i] * (sum / 37 + 0.125).rsqrt() * scale[i % 37] * Precise(gate[i]).sigmoid() *
                         (silu ? gate[i] : 1));
      }
    }
  }
}

TEST(Reference, GatedAddIsExactlyMpfrsTwoRoundings) {
  for (const DType type : kernel_floats) {
    for (const char* fill :
         {R"({"uniform": [-3, 3]})", R"({"log_uniform": ["min_subnormal", "max"], "sign": "both"})"}) {
      const ResolvedCall resolved =
          call_of(case_of("gated_add", fmt::format(R"("inputs": {{{}, {}, {}}})",
                                                   tensor_text("X", name_of(type), "[300, 5]", fill),
                                                   tensor_text("Y", name_of(type), "[300, 5]", fill),
                                                   tensor_text("gate", name_of(type), "[300, 1]", fill))));
      const auto in = [&](const char* name) { return numbers_in(resolved.call.input(name)); };
      const std::vector<double> x = in("X"), y = in("Y"), gate = in("gate");
      const Bounded expected = expectations_of(resolved, type)[0].bounds;
      for (std::size_t i = 0; i < x.size(); ++i) {
        const double truth =
            (Precise(x[i]) + (Precise(y[i]) * gate[i / 5]).rounded_to(type)).rounded_to(type);
        ASSERT_EQ(bits_of(expected[static_cast<Eigen::Index>(i)].value), bits_of(truth));
        ASSERT_EQ(expected[static_cast<Eigen::Index>(i)].radius, 0);
      }
    }
  }
}

// The search for the tightest grade relies on this.
TEST(Reference, EachGradeAllowsWhatTheTighterOnesDo) {
  const char* anything = R"({"log_uniform": ["min_subnormal", "max"], "sign": "both"})";
  for (const DType type : kernel_floats) {
    const auto tensor = [&](const char* name, const char* shape, const char* fill) {
      return tensor_text(name, name_of(type), shape, fill);
    };
    for (const char* fill : {anything, R"({"uniform": [-120, 30]})"}) {
      for (const auto& [op, inputs] : std::map<std::string, std::string>{
               {"softplus", tensor("X", "[4000]", fill)},
               {"sigmoid", tensor("X", "[4000]", fill)},
               {"gated_add", tensor("X", "[2000, 2]", fill) + "," + tensor("Y", "[2000, 2]", fill) + "," +
                                 tensor("gate", "[2000, 1]", fill)},
               {"gated_rms_norm", tensor("X", "[2000, 2]", fill) + "," + tensor("gate", "[2000, 2]", fill) +
                                      "," + tensor("scale", "[2]", fill)}}) {
        const ResolvedCall resolved = call_of(case_of(op, R"("inputs": {)" + inputs + "}"));
        for (const Grade grade : {Grade::standard, Grade::storage}) {
          const Bounded inner =
              expectations_of(resolved, type, static_cast<Grade>(static_cast<int>(grade) - 1))[0].bounds;
          const Bounded outer = expectations_of(resolved, type, grade)[0].bounds;
          const FloatFormat format(type);
          for (Eigen::Index i = 0; i < inner.size(); ++i) {
            ASSERT_LE(format.round(outer[i].low()), format.round(inner[i].low())) << op << " " << i;
            ASSERT_GE(format.round(outer[i].high()), format.round(inner[i].high())) << op << " " << i;
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace conformance
