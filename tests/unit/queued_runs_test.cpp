// On a GPU, small runs are queued and looked at together. A stand-in for one shows that nothing is lost by
// it.
#include <gtest/gtest.h>

#include <conformance/plugin.hpp>

#include "device/host_runtime.hpp"
#include "harness/check/case_check.hpp"
#include "tests/unit/support.hpp"

namespace conformance {
namespace {

/// Like a GPU, it reports a fault only when it is waited for, and without an address.
class StandInGpu final : public HostMemoryRuntime {
 public:
  std::string device_name() const override { return "a stand-in"; }
  std::string version() const override { return {}; }
  std::string backend() const override { return "cuda"; }
  void* stream() override { return nullptr; }
  std::unique_ptr<Graph> capture(const std::function<void()>& /*enqueue*/) override {
    throw CaptureError("no graphs");
  }
  bool observe(const Region& /*region*/, const std::function<void()>& /*look*/,
               const std::function<void()>& /*work*/) override {
    return false;
  }
  void write(std::span<const Span> spans) override { std::ranges::for_each(spans, write_on_host); }

  void synchronize() override {
    most_queued = std::max(most_queued, std::exchange(queued_, 0));
    if (faulted) throw DeviceFault(DeviceFault::Kind::illegal_address, "illegal access");
  }
  std::function<Offsets()> enqueue_comparison(std::span<const Span> spans) override {
    ++queued_;
    Offsets offsets;
    for (const Span& span : spans) offsets.push_back(compare_on_host(span));
    return [this, offsets] {
      synchronize();
      return offsets;
    };
  }

  bool faulted = false;
  int most_queued = 0;

 private:
  int queued_ = 0;
};

constexpr int count = 64;
/// What the kernel does besides adding, given its output and which of the case's calls this is.
std::function<void(float* output, int call)> mischief;
int calls = 0;

void add(const CallView& call) {
  auto* const sums = call.output("C").data<float>();
  for (std::int64_t i = 0; i < call.output("C").size(); ++i) {
    sums[i] = call.input("A").data<float>()[i] + call.input("B").data<float>()[i];
  }
  if (mischief && call.output("C").size() == count) mischief(sums, calls++);
}

bool is_misaligned(const float* address) { return reinterpret_cast<std::uintptr_t>(address) % 16 != 0; }

class QueuedRuns : public testing::Test {
 protected:
  /// A clean case comes first, since only an operator that has passed one has its runs queued.
  CaseResult check_with(std::function<void(float*, int)> fault) {
    const std::string input = R"({"dtype": "float32", "shape": [4, 16], "fill": {"uniform": [1, 2]}})";
    const Case item = case_of("add", R"("inputs": {"A": )" + input + R"(, "B": )" + input + "}");
    mischief = nullptr;
    EXPECT_EQ(check_case(session, item).status, Status::pass);
    EXPECT_EQ(gpu().most_queued, 1);
    calls = 0;
    mischief = std::move(fault);
    CaseResult result = check_case(session, item);
    EXPECT_GT(gpu().most_queued, 5);
    return result;
  }

  static std::vector<Check> failures_of(CaseResult result) {
    std::erase_if(result.checks, [](const Check& check) { return check.status != Status::fail; });
    return result.checks;
  }

  StandInGpu& gpu() { return dynamic_cast<StandInGpu&>(session.runtime()); }

  Heartbeat heartbeat;
  Session session{
      {"test", {{"add", describe_operator<add>("add")}}, std::make_unique<StandInGpu>()}, {}, heartbeat};
};

TEST_F(QueuedRuns, ASoundKernelPasses) {
  EXPECT_EQ(check_with([](float*, int) {}).status, Status::pass);
}

TEST_F(QueuedRuns, AStrayWriteIsPlacedInItsOwnRun) {
  const std::vector<Check> failures = failures_of(check_with([](float* output, int) {
    if (is_misaligned(output)) output[count + 1] = 0;
  }));
  ASSERT_EQ(failures.size(), 1);
  EXPECT_EQ(
      failures[0].message,
      "a write past the end of C, at byte 260 (element 65 of 64), in the run with C aligned to 4 bytes only");
}

TEST_F(QueuedRuns, AWrongResultIsDescribedFromItsOwnRun) {
  const std::vector<Check> failures = failures_of(check_with([](float* output, int) {
    if (is_misaligned(output)) output[17] = 0;
  }));
  ASSERT_EQ(failures.size(), 1);
  EXPECT_EQ(failures[0].name, "alignment");
  EXPECT_EQ(failures[0].errors.value().worst.value().index, (Shape{1, 1}));
}

TEST_F(QueuedRuns, ADifferenceThatDoesNotComeAgainStillFails) {
  const std::vector<Check> failures = failures_of(check_with([](float* output, int call) {
    if (call == 3) output[0] = 0;
  }));
  ASSERT_EQ(failures.size(), 1);
  EXPECT_EQ(failures[0].name, "repeat");
}

TEST_F(QueuedRuns, WrongValuesComeFirstThoughJudgedMeanwhile) {
  const std::vector<Check> failures =
      failures_of(check_with([](float* output, int call) { output[5] = static_cast<float>(call == 1); }));
  ASSERT_FALSE(failures.empty());
  EXPECT_EQ(failures[0].name, "values");
}

TEST_F(QueuedRuns, AFaultFailsTheCaseAndAsksForARunWithoutAQueue) {
  EXPECT_EQ(check_with([&](float*, int call) { gpu().faulted |= call == 4; }).status, Status::fail);
  EXPECT_TRUE(session.faulted && session.wants_locating);
}

}  // namespace
}  // namespace conformance
