// Fences, and the scope and order that an access names.
#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/state.hpp"

namespace conformance::ptx {
namespace {

/// Whether it reaches other blocks. Those of a cluster count as any other.
bool read_scope(Decoder& d) { return d.one_of({"cta", "cluster", "gl", "gpu", "sys"}) != 0U; }

void fence_async_proxy(Decoder& d) {
  const Space space = d.space();
  for (const Window window : {Window::global, Window::shared}) {
    if (space != Space::generic && window != window_for(space)) continue;
    d.effect([](const Instruction& instruction, Warp& warp, Mask lanes) {
       warp.block.watchers.tell(Topic::order, &Watcher::fence_proxy, warp, lanes,
                                static_cast<Window>(instruction.mode));
     }).mode = static_cast<u32>(window);
  }
}

void acquire_tensor_map(const Instruction& instruction, Warp& warp, Mask lanes) {
  for_each_lane(lanes, [&](unsigned lane) {
    warp.block.watchers.tell(Topic::order, &Watcher::acquire_tensor_map, warp,
                             warp.frame.get(instruction.in[0], lane));
  });
}

void fence_initialisations(const Instruction& /*instruction*/, Warp& warp, Mask /*lanes*/) {
  for (Mbarrier& barrier : warp.block.mbarriers) barrier.is_fenced |= barrier.initialising_warp == warp.index;
}

void fence(Decoder& d) {
  const bool only_acquires = d.has("acquire");
  d.ignore({"sc", "acq_rel", "release", "proxy"});
  d.ignore_prefixed("sync_restrict::");
  d.kernel().has_system_fence |= d.sees("sys");
  if (d.has("alias")) return;
  if (d.has("mbarrier_init")) {
    read_scope(d);
    d.effect(fence_initialisations);
    return;
  }
  if (d.has("async")) return fence_async_proxy(d);
  if (d.has("async::generic")) fence_async_proxy(d);
  if (d.has("tensormap::generic") && only_acquires)
    d.effect(acquire_tensor_map, {d.generic(d.address(0, Space::generic))});
  emit_fence(d, read_scope(d));
}

}  // namespace

void emit_fence(Decoder& decoder, bool reaches_device) {
  decoder
      .effect([](const Instruction& instruction, Warp& warp, Mask lanes) {
        warp.block.watchers.tell(Topic::order, &Watcher::fence, warp, lanes, instruction.mode != 0);
      })
      .mode = reaches_device ? 1 : 0;
  decoder.kernel().has_fence = true;
  decoder.kernel().has_device_fence |= reaches_device;
}

Strength read_strength(Decoder& decoder, Stamp::Kind unless_given) {
  decoder.ignore({"weak", "mmio"});
  const bool reaches_host = decoder.sees("sys") || decoder.sees("volatile");
  const bool reaches_device = read_scope(decoder);
  const std::optional<u32> order = decoder.one_of({"volatile", "relaxed", "acquire", "release", "acq_rel"});
  if (order >= 3U) emit_fence(decoder, reaches_device);
  decoder.kernel().has_system_fence |= order >= 3U && reaches_host;
  const Stamp::Kind strength = !order ? unless_given : order == 0U ? Stamp::is_volatile : Stamp::atomic;
  const bool is_shared =
      decoder.sees("shared") || decoder.sees("shared::cta") || decoder.sees("shared::cluster");
  decoder.kernel().communicates |= strength != Stamp::plain && !is_shared;
  return {.kind = strength, .reaches_device = reaches_device, .reaches_host = reaches_host};
}

Opcodes fence_opcodes() { return {{"fence", fence}, {"membar", fence}}; }

}  // namespace conformance::ptx
