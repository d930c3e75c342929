// The interpreter's detectors as the harness sees them.
#pragma once

#include "device/runtime/runtime.hpp"
#include "ptx/device/device.hpp"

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
  /// How many stretches of each had been entered when its lines were last given.
  std::map<const Kernel*, std::ptrdiff_t> entered_;
  LinesReached given_;
};

}  // namespace conformance::ptx
