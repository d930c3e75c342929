#include "harness/execute/guarded_buffer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "harness/case/strides.hpp"
#include "harness/execute/device_memory.hpp"

namespace conformance {

std::size_t GuardedBuffer::bytes() const {
  if (tensor.memory == Memory::none) return 0;
  return strides.empty() ? tensor.bytes()
                         : static_cast<std::size_t>(footprint(tensor.shape, strides)) * size_of(tensor.dtype);
}

void GuardedBuffer::place(Placement where) {
  placement = where;
  const std::size_t slack = region->bytes - bytes();
  std::size_t offset = slack / 2 / 512 * 512;
  if (where == Placement::misaligned) offset += alignment;
  if (where == Placement::against_end) offset = slack / alignment * alignment;
  if (where == Placement::aligned_against_end) {
    offset = slack / std::max(alignment, vector_bytes) * std::max(alignment, vector_bytes);
  }
  if (where == Placement::against_start) offset = 0;
  // A tensor without memory starts at the guard page, so that any access to it faults.
  data = region->base + (tensor.memory == Memory::none ? region->bytes : offset);
}

Span GuardedBuffer::contents(Poison poison) const {
  const std::size_t size = packed ? tensor.bytes() : bytes();
  if (role != Role::input) return {elements(), size, nullptr, static_cast<std::uint8_t>(poison)};
  return {elements(), size, on_host() ? host_copy.data() : DeviceMemory::address_of(tensor)};
}

std::array<Span, 2> GuardedBuffer::canaries() const {
  const auto before = static_cast<std::size_t>(data - region->base);
  const std::size_t skipped = packed ? 0 : bytes();
  return {Span{region->base, before, nullptr, canary},
          Span{data + skipped, region->bytes - before - skipped, nullptr, canary}};
}

StridedCopy GuardedBuffer::strided_copy(bool collects) const {
  StridedCopy copy{data,     packed->base, size_of(tensor.dtype), tensor.size(), tensor.rank(), {}, {},
                   collects, canary};
  std::ranges::copy(tensor.shape, copy.extents);
  std::ranges::copy(strides, copy.strides);
  return copy;
}

bool GuardedBuffer::is_near(const std::byte* address) const {
  return region && address >= region->base - Region::guard_bytes &&
         address < region->base + region->bytes + Region::guard_bytes;
}

MemoryFinding GuardedBuffer::finding_at(const std::byte* address) const {
  return {address < data ? "start" : address >= data + bytes() ? "end" : "inside", address - data};
}

std::string GuardedBuffer::describe(const std::byte* address) const {
  const std::int64_t offset = address - data;
  const auto size = static_cast<std::int64_t>(size_of(tensor.dtype));
  const std::int64_t element = (offset < 0 ? offset - size + 1 : offset) / size;
  const std::string side = finding_at(address).side;
  if (!strides.empty() && side == "inside" && !element_at_offset(tensor.shape, strides, element)) {
    return fmt::format("in a gap of {}, at byte {} (shape {}, strides {})", name, offset,
                       to_text(tensor.shape), to_text(strides));
  }
  const char* const where = side == "start" ? "before the start of"
                            : side == "end" ? "past the end of"
                                            : "in";
  // Only the kernel knows what the elements of a workspace are.
  if (role == Role::workspace) return fmt::format("{} {}, at byte {} of {}", where, name, offset, bytes());
  return fmt::format("{} {}, at byte {} (element {} of {})", where, name, offset, element,
                     static_cast<std::int64_t>(strides.empty() ? tensor.bytes() : bytes()) / size);
}

}  // namespace conformance
