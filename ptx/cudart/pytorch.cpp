// What python/conformance/virtual_gpu/ needs to run PyTorch's own operators on the CPU, in the device's
// memory.
#include <fmt/core.h>

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <cstring>

#include "ptx/cudart/tasks.hpp"

namespace conformance::ptx {
namespace {

enum Use : std::int64_t {
  reads = 1,
  /// It computes with each element, where a copy or a selection may drop some.
  needs_values = 2,
  writes = 4,
  /// Nothing says which elements, so no race can be told.
  is_indexed = 8,
};

struct Tensor {
  std::uint64_t address;
  std::int64_t use;
  /// Stretches of so many bytes, repeated by each pair of a count and a distance.
  std::uint64_t bytes;
  boost::container::small_vector<std::pair<std::uint64_t, std::uint64_t>, 4> axes{};
};

/// From its address, use, element size and rank, and then its sizes and strides.
Tensor read_tensor(const std::int64_t*& words) {
  Tensor tensor{static_cast<std::uint64_t>(words[0]), words[1], static_cast<std::uint64_t>(words[2])};
  const std::int64_t rank = words[3];
  for (std::int64_t i = 0; i < rank; ++i) {
    if (words[4 + i] > 1 && words[4 + rank + i] > 0)
      tensor.axes.emplace_back(words[4 + i], words[4 + rank + i] * words[2]);
  }
  words += 4 + 2 * rank;
  std::ranges::sort(tensor.axes, std::greater{}, [](const auto& axis) { return axis.second; });
  for (; !tensor.axes.empty() && tensor.axes.back().second == tensor.bytes; tensor.axes.pop_back())
    tensor.bytes *= tensor.axes.back().first;
  return tensor;
}

template <class Visit>
void for_each_stretch(const Tensor& tensor, std::uint64_t offset, std::size_t axis, const Visit& visit) {
  if (axis == tensor.axes.size()) return visit(offset);
  for (std::uint64_t i = 0; i < tensor.axes[axis].first; ++i)
    for_each_stretch(tensor, offset + i * tensor.axes[axis].second, axis + 1, visit);
}

/// Null unless one holds all those bytes.
Area* area_with(Device& device, std::uint64_t address, std::uint64_t bytes) {
  Area* area = device.memory.find(address, bytes);
  if (area == nullptr) area = device.memory.allocation_at(address);
  return area != nullptr && area->holds(address, bytes) ? area : nullptr;
}

void reach(Device& device, const Tensor& tensor, const char* what) {
  std::uint64_t span = tensor.bytes;
  for (const auto& [count, distance] : tensor.axes) span += (count - 1) * distance;
  Area* const area = area_with(device, tensor.address, span);
  if (area == nullptr)
    throw Finding(Finding::Kind::illegal_address,
                  fmt::format("{} is given a tensor that leaves its memory", what), tensor.address);
  StreamRaces* const races = (tensor.use & is_indexed) != 0 ? nullptr : device.stream_races();
  for_each_stretch(tensor, tensor.address - area->address, 0, [&](std::uint64_t offset) {
    if (races != nullptr) races->reach(*area, offset, tensor.bytes, (tensor.use & writes) != 0);
    if ((tensor.use & needs_values) != 0 && area->difference.any_in(offset, tensor.bytes)) {
      const std::span own(&area->difference[offset], tensor.bytes);
      device.findings.add(Finding::Kind::unwritten, device.origin(), nullptr, [&] {
        const auto first = std::ranges::find_if(own, [](std::byte byte) { return byte != std::byte{0}; });
        const HostStack::Description user =
            device.origin() != nullptr ? device.origin()->describe() : HostStack::Description{};
        return Finding(Finding::Kind::unwritten,
                       fmt::format("{}{}{} uses memory that nothing has written, from {} on", what,
                                   user.text.empty() ? "" : ", called by ", user.text,
                                   describe(*area, area->address + offset + (first - own.begin()))),
                       {}, {user.line});
      });
    }
    if ((tensor.use & writes) != 0) area->difference.mark_written(offset, tensor.bytes);
  });
}

}  // namespace

/// From now on a fault ends only its launch, if `forgives`. `locate` may be null.
CUDA_EXPORT Status conformance_ptx_serve_python(bool forgives, ScriptPlace::Locator locate) {
  return answer([&](Device& device) {
    device.serves_python = true;
    device.forgives_faults = forgives;
    ScriptPlace::set_locator(locate);
  });
}

/// Where the host finds those bytes. Null if the device does not have them.
CUDA_EXPORT void* conformance_ptx_on_the_host(std::uint64_t address) {
  Device& device = Device::instance();
  const std::scoped_lock lock(device.mutex);
  const Area* const area = device.memory.allocation_at(address);
  return area == nullptr ? nullptr : area->data + (address - area->address);
}

/// A byte for each of those, which is set if that is unwritten. Null if they are not followed, or if
/// `wants_any` and none is set.
CUDA_EXPORT void* conformance_ptx_unwritten(std::uint64_t address, std::uint64_t bytes, bool wants_any) {
  Device& device = Device::instance();
  const std::scoped_lock lock(device.mutex);
  Area* const area = area_with(device, address, bytes);
  if (area == nullptr || area->difference.empty()) return nullptr;
  const std::uint64_t offset = address - area->address;
  return !wants_any || area->difference.any_in(offset, bytes) ? area->difference.to_change(offset) : nullptr;
}

/// The bytes of PyTorch's tensors, and the most that they have been. PyTorch may reset the second.
CUDA_EXPORT std::uint64_t* conformance_ptx_tensor_bytes() { return Device::instance().tensor_bytes.data(); }

/// Notes an operator's accesses on a stream. `what` must last. In a capture, `replay` does the operator's
/// work.
CUDA_EXPORT Status conformance_ptx_operate(void* stream, const char* what, const std::int64_t* words,
                                           int count, int (*replay)()) {
  const ScriptPlace place;
  return answer([&](Device& device) {
    std::vector<Tensor> tensors;
    tensors.reserve(static_cast<std::size_t>(count));
    while (std::ssize(tensors) < count) tensors.push_back(read_tensor(words));
    const auto work = [&device, what, replay, tensors = std::move(tensors)](const Stream&) {
      ++device.operators_of_pytorch;
      for (const Tensor& tensor : tensors) reach(device, tensor, what);
      if (replay != nullptr && replay() != 0)
        throw Finding(Finding::Kind::assertion, fmt::format("{} has failed in a graph", what));
    };
    if (device.streams.has_pending()) device.streams.trust_callbacks();
    device.streams.submit(
        stream_of(device, stream),
        {.kind = Task::Kind::kernel, .work = work, .origin = device.caller(), .name = what});
  });
}

/// Philox 4x32 with 10 rounds, as cuRAND's device code has it. Fills four rows, with a word for each thread.
CUDA_EXPORT void conformance_ptx_philox(std::uint64_t seed, std::uint64_t counter, std::uint64_t threads,
                                        std::uint64_t* words) {
  for (std::uint64_t thread = 0; thread < threads; ++thread) {
    using Word = std::uint32_t;
    std::array state{Word(counter), Word(counter >> 32), Word(thread), Word{0}};
    for (Word round = 0; round < 10; ++round) {
      const std::uint64_t first = state[0] * 0xD2511F53UL;
      const std::uint64_t second = state[2] * 0xCD9E8D57UL;
      state = {Word(second >> 32) ^ state[1] ^ (Word(seed) + round * 0x9E3779B9U), Word(second),
               Word(first >> 32) ^ state[3] ^ (Word(seed >> 32) + round * 0xBB67AE85U), Word(first)};
    }
    for (std::size_t row = 0; row < state.size(); ++row) words[row * threads + thread] = state[row];
  }
}

CUDA_EXPORT Status conformance_ptx_lack(const char* what) {
  const ScriptPlace place;
  return lacking(what);
}

/// The cause of the device's last fault.
CUDA_EXPORT const char* conformance_ptx_failure() {
  static std::string text;
  const Device& device = Device::instance();
  return (text = device.failure ? device.describe(*device.failure) : device.forgiven).c_str();
}

}  // namespace conformance::ptx
