// On a GPU, values are judged while the later runs go on. A stand-in for one shows that nothing is lost by
// it.
#include <gtest/gtest.h>

#include <conformance/plugin.hpp>

#include "device/host/host_runtime.hpp"
#include "harness/check/table.hpp"
#include "harness/procedure/case_procedure.hpp"
#include "tests/unit/support.hpp"

namespace conformance {
namespace {

/// Of each call, in order.
std::vector<const float*> outputs;
float* last_input = nullptr;

/// Like a GPU, it reports a fault only when it is waited for, and without an address.
class StandInGpu final : public HostMemoryRuntime {
 public:
  std::string device_name() const override { return "a stand-in"; }
  std::string version() const override { return {}; }
  void* stream() override { return nullptr; }
  std::unique_ptr<Graph> capture(const std::function<void()>& /*enqueue*/) override {
    throw CaptureError("no graphs");
  }
  bool observe(const Region& /*region*/, const std::function<void()>& /*look*/,
               const std::function<void()>& /*work*/) override {
    return false;
  }
  bool with_stalled_stream(const std::function<void()>& enqueue,
                           std::chrono::microseconds /*patience*/) override {
    outputs.clear();
    enqueue();
    outputs_of_last_stall = outputs;
    return true;
  }
  void write(std::span<const Span> spans) override { std::ranges::for_each(spans, write_on_host); }
  void copy(std::span<const StridedCopy> copies) override { std::ranges::for_each(copies, copy_on_host); }

  void synchronize() override {
    ++waits;
    if (faulted) throw DeviceFault(DeviceFault::Kind::illegal_address, "illegal access");
  }
  /// With `slow`, the judge gets the results only after the fault.
  void download(std::byte* to, const std::byte* from, std::size_t bytes) override {
    if (slow) {
      faulted.wait(false);
      synchronize();
    }
    HostMemoryRuntime::download(to, from, bytes);
  }

  void fault() {
    faulted = true;
    faulted.notify_all();
  }

  std::atomic<bool> faulted = false;
  bool slow = false;
  int waits = 0;
  std::vector<const float*> outputs_of_last_stall;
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
  outputs.push_back(sums);
  last_input = call.input("A").data<float>();
  if (mischief && call.output("C").size() == count) mischief(sums, calls++);
}

class Overlap : public testing::Test {
 protected:
  CaseResult check_with(std::function<void(float*, int)> fault) {
    const std::string input = R"({"dtype": "float32", "shape": [4, 16], "fill": {"uniform": [1, 2]}})";
    calls = 0;
    mischief = std::move(fault);
    const CaseOutcome outcome = check_case(
        worker, case_of("add", R"("inputs": {"A": )" + input + R"(, "B": )" + input + "}"), {}, all_checks());
    aftermath = outcome.aftermath;
    return outcome.result;
  }

  static std::vector<Check> failures_of(CaseResult result) {
    std::erase_if(result.checks, [](const Check& check) { return check.status != Status::fail; });
    return result.checks;
  }

  StandInGpu& gpu() { return dynamic_cast<StandInGpu&>(worker.runtime()); }

  Heartbeat heartbeat;
  WorkerResources worker{{"test",
                          {{"add", describe_operator<add>("add")}},
                          find_backend("cuda"),
                          std::make_unique<StandInGpu>()},
                         1,
                         heartbeat};
  Aftermath aftermath = Aftermath::usable;
};

TEST_F(Overlap, ASoundKernelPasses) {
  const CaseResult result = check_with([](float*, int) {});
  EXPECT_EQ(result.status, Status::pass);
  EXPECT_EQ(result.precision, "strict");
}

TEST_F(Overlap, ACaseRunsTheSameWayAfterAnyOther) {
  const auto waits_of_a_sound_case = [&] {
    gpu().waits = 0;
    check_with([](float*, int) {});
    return gpu().waits;
  };
  const int alone = waits_of_a_sound_case();
  EXPECT_EQ(waits_of_a_sound_case(), alone);
  check_with([](float* output, int call) { output[5] = static_cast<float>(call); });
  EXPECT_EQ(waits_of_a_sound_case(), alone);
}

TEST_F(Overlap, TheCallsThatHoldUpASideStreamWriteElsewhere) {
  check_with([](float*, int) {});
  const std::vector<const float*>& written = gpu().outputs_of_last_stall;
  ASSERT_GT(written.size(), 1);
  EXPECT_EQ(std::ranges::count(written, written.back()), 1);
}

TEST_F(Overlap, ACallThatChangesItsInputIsNotBlamedForASideStream) {
  const std::vector<Check> failures = failures_of(check_with([](float*, int) { *last_input += 1; }));
  ASSERT_EQ(failures.size(), 1);
  EXPECT_EQ(failures[0].name, "inputs_unchanged");
}

TEST_F(Overlap, WrongValuesAreNamedFirst) {
  const std::vector<Check> failures =
      failures_of(check_with([](float* output, int call) { output[5] = static_cast<float>(call); }));
  ASSERT_GE(failures.size(), 2);
  EXPECT_EQ(failures[0].name, "values");
  EXPECT_EQ(failures[1].name, "repeat");
}

TEST_F(Overlap, WrongValuesOutliveALaterFault) {
  const std::vector<Check> failures = failures_of(check_with([&](float* output, int call) {
    output[5] = 0;
    if (call == 1) gpu().fault();
  }));
  ASSERT_EQ(failures.size(), 2);
  EXPECT_EQ(failures[0].name, "values");
  EXPECT_EQ(aftermath, Aftermath::faulted);
}

TEST_F(Overlap, AFaultThatSpoilsTheJudgingAsksForAnotherRun) {
  gpu().slow = true;
  const CaseResult result = check_with([&](float*, int call) {
    if (call == 1) gpu().fault();
  });
  EXPECT_EQ(result.status, Status::fail);
  EXPECT_EQ(aftermath, Aftermath::faulted_somewhere);
}

}  // namespace
}  // namespace conformance
