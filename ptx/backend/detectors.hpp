// The interpreter's detectors as the harness sees them.
#pragma once

#include "device/runtime/runtime.hpp"
#include "ptx/device/device.hpp"
#include "ptx/device/line_news.hpp"

namespace conformance::ptx {

class DeviceDetectors final : public Detectors {
 public:
  /// Host code that shares the device's memory writes there unseen, so no tensor of its counts as unwritten.
  explicit DeviceDetectors(bool shares_host_memory);

  void set_limits(int threads, std::chrono::duration<double> launch_time) override;
  void watch(const WatchedTensor& tensor) override;
  void forget_tensors() override;
  bool take_launches() override { return std::exchange(launches_, device_.launches) != device_.launches; }
  std::vector<Hazard> take_hazards() override;
  bool take_open_results() override { return std::exchange(device_.has_met_open_results, false); }
  LinesReached take_lines() override;

  void set_conditions(const LaunchConditions& conditions);
  /// Throws DeviceFault.
  void throw_if_failed() const;

 private:
  Device& device_ = Device::instance();
  bool shares_host_memory_;
  bool is_thorough_ = false;
  std::uint64_t launches_ = 0;
  LineNews lines_;
};

}  // namespace conformance::ptx
