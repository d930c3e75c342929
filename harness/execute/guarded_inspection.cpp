// Looks at a run's memory, with one comparison on the device for all of it.
#include "device/host/host_pages.hpp"
#include "harness/execute/guarded_runner.hpp"

namespace conformance {

void GuardedRunner::inspect(Poison poison, const Tensors& baseline, Observations& seen) const {
  using Kind = WatchedMemory::Kind;
  std::vector<Span> spans;
  for (const GuardedBuffer& item : buffers_) {
    if (item.borrows) continue;
    const auto watch = [&](Kind kind, const Span& span) {
      const std::optional<std::size_t> offset = item.on_host() ? compare_on_host(span) : std::nullopt;
      seen.watched.push_back({kind, &item, offset ? span.address + *offset : nullptr});
      spans.push_back(item.on_host() ? Span{nullptr, 0} : span);
    };
    for (const Span& span : item.canaries()) watch(Kind::canaries, span);
    if (seen.answer.refused() && item.role != GuardedBuffer::Role::workspace) {
      watch(Kind::of_refused_call, item.contents(poison));
    } else if (item.role == GuardedBuffer::Role::input && !item.lends && !item.updated) {
      watch(Kind::input, item.contents(poison));
    }
  }
  for (const GuardedBuffer& item : buffers_) {
    if (!seen.answer.ok() || !baseline.contains(item.name)) continue;
    // The device cannot compare host memory, so that is left to the slower comparison of bits.
    seen.differs = seen.differs || item.on_host();
    if (!item.on_host())
      spans.push_back({item.data, item.bytes(), DeviceMemory::address_of(baseline.at(item.name))});
  }

  const Offsets offsets = worker_.runtime().compare(spans);
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (const std::optional<std::size_t> offset = offsets[i]; offset && i < seen.watched.size()) {
      seen.watched[i].first_change = spans[i].address + *offset;
    } else if (offset) {
      seen.differs = true;
    }
  }
}

}  // namespace conformance
