#include <gtest/gtest.h>

#include <random>

#include "harness/inputs/portable_math.hpp"
#include "tests/unit/support.hpp"

namespace conformance {
namespace {

TEST(RotaryTable, PortableFunctionsAgreeWithLibm) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> unit(0, 1);
  for (int i = 0; i < 10000; ++i) {
    const double angle = std::exp2(24 * unit(random)) - 1;
    EXPECT_NEAR(portable_sine(angle, 0), std::sin(angle), 1e-12);
    EXPECT_NEAR(portable_sine(angle, 1), std::cos(angle), 1e-12);
    const double base = std::exp2(40 * unit(random));
    const double exponent = -unit(random);
    EXPECT_NEAR(portable_power(base, exponent) / std::pow(base, exponent), 1, 1e-13);
  }
}

TEST(RotaryTable, RowsArePositionsAndColumnsFrequencies) {
  const Case item = case_of("sigmoid", R"("inputs": {"X": {"dtype": "float32", "shape": [3, 2],
      "fill": {"rotary": {"part": "sin", "width": 2, "base": 100}}}})");
  const std::vector<double> table = numbers_in(call_of(item).call.input("X"));
  const std::vector<double> angles{0, 0, 1, 0.1, 2, 0.2};
  for (std::size_t i = 0; i < angles.size(); ++i) {
    EXPECT_EQ(table[i], static_cast<float>(std::sin(angles[i])));
  }
}

}  // namespace
}  // namespace conformance
