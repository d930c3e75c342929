// Looks at a run's memory, with one comparison on the device for all of it.
#include "device/host/host_pages.hpp"
#include "harness/execute/guarded_runner.hpp"

namespace conformance {

using Kind = WatchedMemory::Kind;

void GuardedRunner::add_inspection(Poison poison, const Tensors& baseline, Observations& seen,
                                   std::vector<Span>& spans) const {
  seen.watched.reserve(3 * buffers_.size());
  const auto watch = [&](Kind kind, const GuardedBuffer& item, const Span& span) {
    const std::optional<std::size_t> offset = item.on_host() ? compare_on_host(span) : std::nullopt;
    seen.watched.push_back({kind, &item, offset ? span.address + *offset : nullptr});
    spans.push_back(item.on_host() ? Span{nullptr, 0} : span);
  };
  for (const GuardedBuffer& item : buffers_) {
    if (item.borrows) continue;
    for (const Span& span : item.canaries()) watch(Kind::canaries, item, span);
    if (seen.answer.refused() && item.role != GuardedBuffer::Role::workspace) {
      watch(Kind::of_refused_call, item, item.contents(poison));
    } else if (item.role == GuardedBuffer::Role::input && !item.lends && !item.updated) {
      watch(Kind::input, item, item.contents(poison));
    }
  }
  for (const GuardedBuffer& item : own_buffers()) {
    for (const Span& span : item.canaries()) watch(Kind::canaries, item, span);
  }
  for (const GuardedBuffer& item : buffers_) {
    if (!seen.answer.ok() || !baseline.contains(item.name)) continue;
    // The device cannot compare host memory, so that is left to the slower comparison of bits.
    seen.differs = seen.differs || item.on_host();
    if (!item.on_host())
      spans.push_back(
          {elements_of(item), item.tensor.bytes(), DeviceMemory::address_of(baseline.at(item.name))});
  }
}

void note_differences(std::span<const Span> spans, std::span<const std::optional<std::size_t>> offsets,
                      Observations& seen) {
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (const std::optional<std::size_t> offset = offsets[i]; offset && i < seen.watched.size()) {
      WatchedMemory& watched = seen.watched[i];
      watched.first_change = spans[i].address + *offset;
      if (const GuardedBuffer& item = *watched.buffer; item.packed && watched.kind != Kind::canaries)
        watched.first_change = item.strided_copy(false).address_of(
            static_cast<std::int64_t>(*offset / size_of(item.tensor.dtype)));
    } else if (offset) {
      seen.differs = true;
    }
  }
}

}  // namespace conformance
