#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "tests/unit/support.hpp"

namespace conformance {
namespace {

Tensor filled(const std::string& members, std::uint64_t key = 0) {
  return parse_tensor("t", parse_json("{" + members + "}"), {}).generate(key);
}

Tensor floats(const std::string& fill, std::uint64_t key = 0) {
  return filled(R"("dtype": "f32", "shape": [20000], "fill": )" + fill, key);
}

TEST(Fill, AnyTileEqualsThatPartOfTheWhole) {
  std::mt19937 random(4);
  for (
      const char* fill :
      {R"({"uniform": [-1, 1], "sweep": {"exponents": [-3, 3], "every": 5}})",
       R"({"normal": [0, 1], "every": 3})", R"({"choice": [1, 2, "nan"]})",
       R"({"segments": [{"width": 700, "fill": {"normal": [0, 1]}}, {"width": 3, "fill": {"ramp": [0, 1]}}]})",
       R"({"bit_patterns": true}, "patches": [{"row": 0, "fill": {"uniform": [0, 1]}}, {"at": 777, "value": 1}])"}) {
    const Tensor tensor = floats(fill);
    const std::vector<std::byte> whole = tensor.read(0, tensor.size());
    for (int i = 0; i < 50; ++i) {
      const auto first = static_cast<std::int64_t>(random() % 18000);
      const std::vector<std::byte> tile = tensor.read(first, static_cast<std::int64_t>(random() % 2000));
      ASSERT_TRUE(std::equal(tile.begin(), tile.end(), whole.begin() + first * 4)) << fill;
    }
  }
}

// Stored reports name a case and a seed, so these bits may never change.
TEST(Fill, BitsAreFixed) {
  const std::uint64_t key = fill_key(7, "op/name/T=float32");
  EXPECT_EQ(floats(R"({"uniform": [-3, 3]})", key).bits_at(12345), 0xC00A094EU);
  EXPECT_EQ(floats(R"({"normal": [1, 2]})", key).bits_at(12345), 0xBF334000U);
  EXPECT_EQ(floats(R"({"log_uniform": [1e-9, 1e9], "sign": "both"})", key).bits_at(12345), 0xB4BCEA2AU);
  EXPECT_EQ(floats(R"({"bit_patterns": true})", key).bits_at(12345), 0x30399803U);
  EXPECT_EQ(filled(R"("dtype": "i64", "shape": [9000000000], "fill": {"uniform": [0, 999999]})", key)
                .bits_at(1LL << 33),
            0x55D5BU);
}

TEST(Fill, DistributionsAreWhatTheySay) {
  const auto mean = [](const std::vector<double>& x, auto of) {
    return std::transform_reduce(x.begin(), x.end(), 0.0, std::plus(), of) / static_cast<double>(x.size());
  };
  const std::vector<double> uniform = numbers_in(floats(R"({"uniform": [2, 6]})"));
  EXPECT_NEAR(mean(uniform, std::identity()), 4, 0.03);
  EXPECT_NEAR(std::ranges::min(uniform), 2.002, 0.002);
  EXPECT_NE(uniform, numbers_in(floats(R"({"uniform": [2, 6]})", 1)));
  EXPECT_NEAR(mean(numbers_in(floats(R"({"normal": [1, 2]})")), [](double x) { return (x - 1) * (x - 1); }),
              4, 0.1);
  const std::vector<double> wide = numbers_in(floats(R"({"log_uniform": [1e-30, 1e10], "sign": "both"})"));
  EXPECT_NEAR(mean(wide, [](double x) { return std::log10(std::fabs(x)); }), -10, 0.3);
  EXPECT_NEAR(mean(wide, [](double x) { return x < 0 ? 1 : 0; }), 0.5, 0.02);

  const std::vector<std::byte> patterns =
      filled(R"("dtype": "f16", "shape": [65536], "fill": {"bit_patterns": true})").read(0, 65536);
  std::set<std::uint64_t> seen;
  for (std::size_t i = 0; i < 65536; ++i) seen.insert(load_bits(patterns.data(), i, 2));
  EXPECT_EQ(seen.size(), 65536U);
}

TEST(Fill, SequencesAndPatchesLandWhereTheySay) {
  const auto numbers = [](const std::string& members) {
    return numbers_in(filled(R"("shape": [2, 2, 2], )" + members));
  };
  using Numbers = std::vector<double>;
  EXPECT_EQ(numbers(R"("dtype": "i8", "fill": {"ramp": [5, -4], "every": 2, "period": 3})"),
            (Numbers{5, 5, 1, 1, -3, -3, 5, 5}));
  EXPECT_EQ(
      numbers(R"("dtype": "f16", "fill": {"ramp": [3, 0], "sweep": {"exponents": [-1, 1], "every": 2}})"),
      (Numbers{1.5, 1.5, 3, 3, 6, 6, 1.5, 1.5}));
  EXPECT_EQ(numbers(R"("dtype": "u8", "fill": {"cycle": [1, "max"]},
                       "patches": [{"at": [1], "value": 7}, {"row": -2, "values": [8, 9]}, {"at": [0, -1, 0], "value": 4}, {"at": -1, "value": 0}])"),
            (Numbers{1, 255, 4, 255, 8, 9, 7, 0}));
  EXPECT_EQ(
      numbers(
          R"("dtype": "u8", "fill": {"segments": [{"width": 2, "fill": {"ramp": [0, 1]}}, {"width": 1, "fill": {"ramp": [10, 10]}}]})"),
      (Numbers{0, 1, 10, 2, 3, 20, 4, 5}));
  EXPECT_EQ(error_of([&] { numbers(R"("dtype": "i8", "fill": {"constant": 128})"); }),
            "128 does not fit int8");
}

}  // namespace
}  // namespace conformance
