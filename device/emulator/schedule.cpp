#include "device/emulator/schedule.hpp"

#include <numeric>

namespace conformance::emulator {

Order::Order(Schedule schedule, std::uint64_t count) : count_(count) {
  if (schedule == Schedule::descending) {
    step_ = position_ = count - 1;
  } else if (schedule == Schedule::scattered) {
    // A step near the golden section keeps neighbours far apart in time.
    position_ = count / 2;
    step_ = count / 8 * 5 + count % 8 * 5 / 8;
    while (std::gcd(step_, count) != 1) ++step_;
  }
}

std::uint64_t Order::next() {
  const std::uint64_t current = position_;
  position_ += step_;
  if (position_ >= count_) position_ -= count_;
  return current;
}

std::vector<std::uint16_t> thread_order(Schedule schedule, std::uint32_t threads) {
  std::vector<std::uint16_t> order;
  order.reserve(threads);
  const std::uint32_t warp_count = (threads + 31) / 32;
  Order warps(schedule, warp_count);
  Order lanes(schedule, 32);
  for (std::uint32_t i = 0; i < warp_count; ++i) {
    const std::uint64_t warp = warps.next();
    for (int j = 0; j < 32; ++j) {
      const std::uint64_t thread = warp * 32 + lanes.next();
      if (thread < threads) order.push_back(static_cast<std::uint16_t>(thread));
    }
  }
  return order;
}

}  // namespace conformance::emulator
