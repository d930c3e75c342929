#include "harness/execute/own_memory.hpp"

#include <algorithm>
#include <utility>

namespace conformance {
namespace {

OwnMemory* of_process = nullptr;

std::uint8_t canary_for(Poison poison) { return poison == Poison::nan ? 0xFF : 0xB7; }

}  // namespace

OwnMemory::OwnMemory(Runtime& runtime, DeviceMemory& memory, bool exact_allocations)
    : runtime_(runtime), memory_(memory), exact_allocations_(exact_allocations) {
  of_process = this;
}

OwnMemory::~OwnMemory() { of_process = nullptr; }

OwnMemory* OwnMemory::instance() { return of_process; }

void OwnMemory::begin_run(const RunConditions& conditions) {
  const std::scoped_lock lock(mutex_);
  placement_ = conditions.only.empty() || conditions.only == name ? conditions.placement : Placement::padded;
  poison_ = conditions.poison;
  std::erase_if(buffers_, [&](const GuardedBuffer& buffer) { return released_.contains(buffer.data); });
  released_.clear();
  for (GuardedBuffer& buffer : buffers_) {
    buffer.canary = canary_for(poison_);
    runtime_.write(buffer.canaries());
  }
}

bool OwnMemory::serve(const std::function<void()>& call) {
  serving_ = true;
  call();
  serving_ = false;
  return std::exchange(declined_, false);
}

std::byte* OwnMemory::allocate(std::size_t bytes, const std::string& description) {
  const std::scoped_lock lock(mutex_);
  if (!serving_ || bytes == 0) return nullptr;
  std::size_t total = std::min(bytes, most_bytes + 1);
  for (const GuardedBuffer& buffer : buffers_) total += buffer.bytes();
  try {
    if (buffers_.size() == most_buffers || total > most_bytes) throw OutOfMemory(description);
    // Libraries rely on the alignment that their own allocators give.
    GuardedBuffer buffer{description,
                         GuardedBuffer::Role::workspace,
                         {{DType::uint8, {static_cast<std::int64_t>(bytes)}}, nullptr},
                         256};
    buffer.region =
        memory_.allocate(bytes + (exact_allocations_ ? 0 : 2 * GuardedBuffer::padding), Memory::device);
    buffer.canary = canary_for(poison_);
    buffer.place(placement_);
    const auto [before, after] = buffer.canaries();
    runtime_.write(std::array{before, buffer.contents(poison_), after});
    runtime_.synchronize();  // Its first use may be on any stream.
    if (Detectors* const detectors = runtime_.detectors())
      detectors->watch({description, buffer.data, bytes, true, true});
    return buffers_.emplace_back(std::move(buffer)).data;
  } catch (const std::runtime_error&) {
    declined_ = true;  // If that was a fault of the call's earlier work, it is reported after the call.
    return nullptr;
  }
}

std::optional<std::size_t> OwnMemory::bytes_at(const void* address) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(buffers_, address, &GuardedBuffer::data);
  return found == buffers_.end() ? std::nullopt : std::optional(found->bytes());
}

bool OwnMemory::release(const void* address) {
  const std::scoped_lock lock(mutex_);
  if (!bytes_at(address)) return false;
  released_.insert(address);
  return true;
}

}  // namespace conformance
