#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <set>

#include "device/emulator/schedule.hpp"
#include "device/emulator/services.hpp"
#include "device/kernels/indexing.cuh"
#include "device/runtime/backends.hpp"
#include "reference/numbers/number_format.hpp"

namespace conformance {
namespace {

constexpr unsigned all_lanes = 0xFFFFFFFFU;

class Emulator : public testing::TestWithParam<int> {
 protected:
  Emulator() {
    attach_to(host_);
    runtime_->set_conditions({GetParam()});
  }

  std::vector<int> run(void (*kernel)(int*), dim3 grid, dim3 block, std::size_t outputs) {
    std::vector<int> results(outputs);
    const Region region = runtime_->map(1 << 16, Memory::device);
    launch(kernel, {.grid = grid, .block = block, .stream = runtime_->stream()},
           reinterpret_cast<int*>(region.base));
    runtime_->synchronize();
    runtime_->download(reinterpret_cast<std::byte*>(results.data()), region.base, outputs * sizeof(int));
    runtime_->unmap(region);
    return results;
  }

 private:
  ConformanceHost host_{CONFORMANCE_ABI_VERSION, sizeof(ConformanceHost), &emulator::services()};
  std::unique_ptr<Runtime> runtime_ = start_emulator_runtime(false);
};

INSTANTIATE_TEST_SUITE_P(Schedules, Emulator, testing::Range(0, emulator::schedule_count));

TEST_P(Emulator, EveryThreadOfEveryBlockRunsOnce) {
  const auto kernel = [](int* counts) {
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const unsigned thread =
        ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    atomicAdd(counts + thread, 1);
  };
  EXPECT_EQ(run(kernel, {2, 3, 4}, {5, 7, 3}, 2520), std::vector(2520, 1));
}

TEST_P(Emulator, ShufflesAndVotesFollowCuda) {
  const std::vector<int> results = run(
      [](int* all) {
        const auto thread = static_cast<int>(threadIdx.x);
        int* out = all + std::size_t{6} * threadIdx.x;
        out[0] = __shfl_sync(all_lanes, thread, 3, 8);
        out[1] = __shfl_xor_sync(all_lanes, thread, 5);
        out[2] = __shfl_down_sync(all_lanes, thread, 3, 16);
        out[3] = __shfl_up_sync(all_lanes, thread, 2);
        // The halves of a warp exchange among themselves, and then meet again.
        out[4] = static_cast<int>(thread % 32 < 16 ? __ballot_sync(0xFFFF, thread % 2)
                                                   : __ballot_sync(0xFFFF0000, 1) >> 16);
        out[5] = __all_sync(all_lanes, thread != 40 ? 1 : 0);
      },
      1, 64, 384);
  for (int t = 0; t < 64; ++t) {
    EXPECT_EQ(std::vector(results.begin() + 6L * t, results.begin() + 6L * t + 6),
              (std::vector{t / 8 * 8 + 3, t ^ 5, t % 16 < 13 ? t + 3 : t, t % 32 >= 2 ? t - 2 : t,
                           t % 32 < 16 ? 0xAAAA : 0xFFFF, t < 32 ? 1 : 0}));
  }
}

TEST_P(Emulator, BarriersDoNotWaitForThreadsThatExited) {
  const auto kernel = [](int* out) {
    CONFORMANCE_SHARED(int, values, 70);
    if (threadIdx.x >= 70) return;
    values[threadIdx.x] = static_cast<int>(threadIdx.x);
    const int odd = __syncthreads_count(threadIdx.x % 2);
    const int total = __shfl_sync(all_lanes, std::accumulate(values, values + 70, odd), 0);
    if (threadIdx.x == 69) out[blockIdx.x] = total;
  };
  EXPECT_EQ(run(kernel, 3, 128, 3), std::vector(3, 69 * 35 + 35));
}

TEST_P(Emulator, SharedMemoryKeepsNothingFromTheLastBlock) {
  const auto kernel = [](int* out) {
    CONFORMANCE_SHARED(int, value, 1);
    out[blockIdx.x] = std::exchange(value[0], 5);
  };
  EXPECT_EQ(run(kernel, 3, 1, 3), std::vector(3, -1));
}

TEST_P(Emulator, StaticSharedMemoryHasCudasLimit) {
  const auto kernel = [](int* out) {
    CONFORMANCE_SHARED(int, values, std::size_t{12289});
    out[0] = values[0];
  };
  EXPECT_THROW(run(kernel, 1, 1, 1), DeviceFault);
}

TEST_P(Emulator, SchedulesArePermutations) {
  for (std::uint64_t count = 1; count < 200; ++count) {
    emulator::Order order(static_cast<emulator::Schedule>(GetParam()), count);
    std::set<std::uint64_t> seen;
    for (std::uint64_t i = 0; i < count; ++i) seen.insert(order.next());
    ASSERT_EQ(seen.size(), count);
    ASSERT_EQ(*seen.rbegin(), count - 1);
  }
}

TEST(EmulatedFloats, ConvertLikeTheReference) {
  for (std::uint64_t bits = 0; bits < 1ULL << 32; bits += bits % 0x1000 == 0 ? 1 : 0xFFF) {
    const float x = __uint_as_float(static_cast<std::uint32_t>(bits));
    if (std::isnan(x)) continue;
    ASSERT_EQ(__float2half_rn(x).bits, FloatFormat(DType::float16).encode(x));
    ASSERT_EQ(__float2bfloat16_rn(x).bits, FloatFormat(DType::bfloat16).encode(x));
    ASSERT_EQ(__half2float(__float2half_rn(x)), FloatFormat(DType::float16).round(x));
    // Just beside a tie, going through the nearest float would round twice.
    for (const double wide : {x * (1 - 0x1p-40), double{x}, x * (1 + 0x1p-40), x * 0x1p100}) {
      ASSERT_EQ(__double2half(wide).bits, FloatFormat(DType::float16).encode(wide));
      ASSERT_EQ(__double2bfloat16(wide).bits, FloatFormat(DType::bfloat16).encode(wide));
    }
  }
}

TEST(EmulatedFloats, CastsConvertTheNumber) {
  EXPECT_EQ(__half2float(static_cast<__half>(2.5F)), 2.5F);
  EXPECT_EQ(__bfloat162float(static_cast<__nv_bfloat16>(3)), 3.0F);
  EXPECT_EQ(__fdividef(0x1p127F, 0x1.8p126F), 0.0F);
}

TEST(KernelIndexing, DivisorIsExactForAnyIndex) {
  std::mt19937_64 random(5);
  for (int i = 0; i < 100000; ++i) {
    const auto divisor = static_cast<std::int64_t>(random() >> (2 + random() % 62)) + 1;
    auto index = static_cast<std::int64_t>(random() >> (1 + random() % 63));
    if (i % 2 == 0) index = std::max<std::int64_t>(index / divisor * divisor - i % 4 / 2, 0);
    ASSERT_EQ(Divisor(divisor).quotient(index), index / divisor);
  }
}

#ifdef CONFORMANCE_HAS_CUDA
TEST(Builds, ShareNoCode) {
  const ConformanceHost host{CONFORMANCE_ABI_VERSION, sizeof(ConformanceHost), &emulator::services()};
  const ConformancePlugin& emulated = *builtin_emulator_plugin(&host);
  const ConformancePlugin& cuda = *builtin_cuda_plugin(&host);
  EXPECT_EQ(emulated.target, CONFORMANCE_TARGET_EMULATOR);
  EXPECT_EQ(cuda.target, CONFORMANCE_TARGET_CUDA);
  ASSERT_EQ(emulated.operator_count, cuda.operator_count);
  std::set<decltype(ConformanceOperator::run)> entries;
  for (std::size_t i = 0; i < cuda.operator_count; ++i) {
    entries.insert({emulated.operators[i]->run, cuda.operators[i]->run});
  }
  EXPECT_EQ(entries.size(), 2 * cuda.operator_count);
}
#endif

}  // namespace
}  // namespace conformance
