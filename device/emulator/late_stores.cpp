#include "device/emulator/late_stores.hpp"

#include <algorithm>
#include <utility>

namespace conformance::emulator {

std::vector<std::byte> LateStores::contents() const {
  std::vector<std::byte> bytes;
  for (const Span& span : spans_) bytes.insert(bytes.end(), span.address, span.address + span.bytes);
  return bytes;
}

void LateStores::watch(std::vector<Span> spans) {
  spans_ = std::move(spans);
  before_last_ = contents();
  stale_ = {};
}

void LateStores::begin_launch(bool starts_early) {
  std::vector<std::byte> before_predecessor = std::exchange(before_last_, contents());
  if (!starts_early || before_predecessor.empty()) return;
  stale_ = std::move(before_predecessor);
  const std::byte* from = stale_.data();
  for (const Span& span : spans_) {
    std::copy_n(from, span.bytes, span.address);
    from += span.bytes;
  }
}

void LateStores::land() {
  if (!are_withheld()) return;
  const std::byte* stale = stale_.data();
  const std::byte* fresh = before_last_.data();
  for (const Span& span : spans_) {
    std::byte* const now = span.address;
    for (std::size_t i = 0, count = span.bytes; i < count; ++i)
      now[i] = stale[i] != fresh[i] ? fresh[i] : now[i];
    stale += span.bytes;
    fresh += span.bytes;
  }
  stale_.clear();
}

}  // namespace conformance::emulator
