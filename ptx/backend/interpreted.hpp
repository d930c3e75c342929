// What the interpreter's two runtimes have in common.
#pragma once

#include "device/emulator/schedule.hpp"
#include "ptx/backend/detectors.hpp"

namespace conformance::ptx {

template <class Base>
class Interpreted : public Base {
 public:
  explicit Interpreted(bool shares_host_memory)
      : detectors_(shares_host_memory), shares_host_memory_(shares_host_memory) {}

  std::string device_name() const override { return "PTX interpreter (no GPU)"; }
  std::string version() const override { return "sm_" + std::to_string(device_.architecture().number); }

  Region map(std::size_t bytes, Memory memory) override {
    const Region region = Base::map(bytes, memory);
    const std::scoped_lock lock(device_.mutex);
    if (memory != Memory::host || shares_host_memory_)
      device_.heap.adopt(region.base, region.bytes,
                         memory == Memory::device ? MemoryType::device : MemoryType::pinned, Source::runtime,
                         "a buffer of the harness's");
    return region;
  }
  void unmap(const Region& region) noexcept override {
    const std::scoped_lock lock(device_.mutex);
    if (device_.heap.starts_at(region.base)) device_.heap.free(region.base);
    Base::unmap(region);
  }

  void await_launch(const std::string& /*ignored*/) override { earlier_launches_ = device_.launches; }
  bool has_launched() override { return device_.launches > earlier_launches_; }

  Runtime::LaunchCounts count_launches() override {
    return {device_.launches, device_.operators_of_pytorch, device_.calls_of_libraries};
  }

  int schedule_count() const override { return emulator::schedule_count; }
  void set_conditions(const LaunchConditions& conditions) override { detectors_.set_conditions(conditions); }
  Detectors* detectors() override { return &detectors_; }

 protected:
  Device& device_ = Device::instance();
  DeviceDetectors detectors_;

 private:
  bool shares_host_memory_;
  std::uint64_t earlier_launches_ = 0;
};

}  // namespace conformance::ptx
