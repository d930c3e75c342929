// The orders in which the emulator runs blocks, warps and lanes. CUDA promises none of them.
#pragma once

#include <cstdint>
#include <vector>

namespace conformance::emulator {

enum class Schedule : std::uint8_t { ascending, descending, scattered };
inline constexpr int schedule_count = 3;

/// A permutation of 0 to count - 1, which needs no memory however large the count.
class Order {
 public:
  Order(Schedule schedule, std::uint64_t count);
  std::uint64_t next();

 private:
  std::uint64_t count_;
  std::uint64_t step_ = 1;
  std::uint64_t position_ = 0;
};

/// A block's threads, warp by warp, with both warps and lanes in the schedule's order.
std::vector<std::uint16_t> thread_order(Schedule schedule, std::uint32_t threads);

}  // namespace conformance::emulator
