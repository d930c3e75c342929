#include "harness/workers/sharding.hpp"

#include <gtest/gtest.h>

#include <random>

#include "harness/values/digest.hpp"
#include "tests/unit/support.hpp"

namespace conformance {
namespace {

TEST(Shards, PartitionTheCasesWithEvenLoads) {
  std::mt19937_64 random(3);
  std::vector<Case> cases;
  cases.reserve(300);
  for (int i = 0; i < 300; ++i) {
    cases.push_back(
        case_of("sigmoid", R"("inputs": {"X": {"dtype": "f32", "fill": {"constant": 1}, "shape": [)" +
                               std::to_string(1 << random() % 22) + "]}}"));
  }
  std::multiset<std::int64_t> positions;
  std::vector<std::int64_t> loads;
  for (int index = 0; index < 7; ++index) {
    Shard shard{index, 7};
    loads.push_back(0);
    for (const Case& item : take_shard(cases, shard)) loads.back() += item.inputs.front().spec.size();
    positions.insert(shard.positions.begin(), shard.positions.end());
  }
  EXPECT_EQ(positions.size(), cases.size());
  EXPECT_EQ(std::set(positions.begin(), positions.end()).size(), cases.size());
  EXPECT_LT(std::ranges::max(loads), std::ranges::min(loads) * 11 / 10);
}

TEST(Shards, EachWorkerGetsOneOfTheVisibleGpus) {
  EXPECT_EQ(nth_visible_gpu(nullptr, 3), "3");
  EXPECT_EQ(nth_visible_gpu("5,GPU-8d3f,2", 1), "GPU-8d3f");
  EXPECT_EQ(nth_visible_gpu("5", 1), "");
}

TEST(Digest, AddsUpOverPartsAndSeesOrderButNotNanPayloads) {
  const auto of = [](std::vector<std::uint16_t> bits, std::int64_t first) {
    return digest_of(DType::float16, std::as_bytes(std::span(bits)), first).bits;
  };
  EXPECT_EQ(of({1, 2, 0x7E00}, 0), of({1}, 0) + of({2, 0xFFFF}, 1));
  EXPECT_NE(of({1, 2}, 0), of({2, 1}, 0));
  EXPECT_NE(of({0}, 0), of({0x8000}, 0));
  EXPECT_NE(of({0x7C00}, 0), of({0x7C01}, 0));
}

}  // namespace
}  // namespace conformance
