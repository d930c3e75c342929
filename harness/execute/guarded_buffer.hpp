// One tensor's buffer during a call: where it lies in its guarded region, and what surrounds it.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "device/runtime/runtime.hpp"
#include "reference/model/tensor.hpp"
#include "reports/result.hpp"

namespace conformance {

enum class Placement : std::uint8_t {
  padded,      ///< Aligned as cudaMalloc would, with canaries on both sides.
  misaligned,  ///< Aligned no further than the implementation asks.
  against_end,
  aligned_against_end,  ///< As near to it as 16-byte alignment allows.
  against_start,
};

/// As bytes. The first is NaN in every float type, and the second is finite.
enum class Poison : std::uint8_t { nan = 0xFF, finite = 0x5A };

struct GuardedBuffer {
  enum class Role : std::uint8_t { input, output, workspace };

  /// Canaries on each side of a padded tensor, at least.
  static constexpr std::size_t padding = 4096;

  static constexpr std::size_t vector_bytes = 16;

  std::string name;
  Role role;
  /// Of an input, its contents too, in device memory. A tensor that is reached by address counts as an input.
  Tensor tensor;
  std::size_t alignment = 1;
  bool updated = false;  ///< An input that is a result too.
  std::shared_ptr<const Region> region{};
  std::vector<std::byte> host_copy{};  ///< Of an input that the device cannot reach.
  Shape strides{};                     ///< Empty if it is dense.
  /// With strides, its elements rest here before and after a run, and are spread out only for the call.
  std::shared_ptr<const Region> packed{};

  // These change with each run.
  std::byte* data = nullptr;
  Placement placement = Placement::padded;
  std::uint8_t canary = 0;
  bool borrows = false;  ///< An output that lies in an input's buffer.
  bool lends = false;    ///< That input.

  /// From its first element to its last, gaps included.
  std::size_t bytes() const;
  /// Where its elements are dense.
  std::byte* elements() const { return packed ? packed->base : data; }
  bool is_result() const { return role == Role::output || updated; }
  bool on_host() const { return tensor.memory == Memory::host; }

  void place(Placement where);
  /// What the buffer holds before a run.
  Span contents(Poison poison) const;
  /// With strides, they hold only while its elements are not spread out.
  std::array<Span, 2> canaries() const;
  StridedCopy strided_copy(bool collects) const;
  /// Whether `address` is in its region or the guard pages around that.
  bool is_near(const std::byte* address) const;
  MemoryFinding finding_at(const std::byte* address) const;
  /// Such as "past the end of Y, at byte 520 (element 130 of 128)".
  std::string describe(const std::byte* address) const;
};

}  // namespace conformance
