#include "harness/execute/gpu_turn.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace conformance {
namespace {

GpuTurn joined(int gpu) {
  GpuTurn turn;
  turn.join(GpuTurn::shared_file(), gpu);
  return turn;
}

pid_t start(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child != 0) return child;
  work();
  std::_Exit(0);
}

TEST(GpuTurn, OnlyOneProcessHasIt) {
  auto* const count = static_cast<volatile int*>(
      mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  GpuTurn turn = joined(0);
  const auto work = [&] {
    for (int i = 0; i < 50; ++i) {
      turn.take();
      const int before = *count;
      usleep(100);
      *count = before + 1;
      turn.give_up();
    }
  };
  for (const pid_t child : {start(work), start(work), start(work)}) waitpid(child, nullptr, 0);
  EXPECT_EQ(*count, 150);
}

TEST(GpuTurn, PassesOnFromAProcessThatDiesWithIt) {
  GpuTurn turn = joined(1);
  for (int i = 0; i < 3; ++i) {
    int status = -1;
    waitpid(start([&] { alarm(10), turn.take(); }), &status, 0);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace conformance
