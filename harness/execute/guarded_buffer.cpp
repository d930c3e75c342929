#include "harness/execute/guarded_buffer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "harness/execute/device_memory.hpp"

namespace conformance {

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
  if (role != Role::input) return {data, bytes(), nullptr, static_cast<std::uint8_t>(poison)};
  return {data, bytes(), on_host() ? host_copy.data() : DeviceMemory::address_of(tensor)};
}

std::array<Span, 2> GuardedBuffer::canaries() const {
  const auto before = static_cast<std::size_t>(data - region->base);
  return {Span{region->base, before, nullptr, canary},
          Span{data + bytes(), region->bytes - before - bytes(), nullptr, canary}};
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
  return fmt::format("{} {}, at byte {} (element {} of {})",
                     side == "start" ? "before the start of"
                     : side == "end" ? "past the end of"
                                     : "in",
                     name, offset, element, tensor.size());
}

}  // namespace conformance
