#include "ptx/device/recorder.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

namespace conformance::ptx {
namespace {

using Stretches = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

void extend(Stretches& stretches, std::uint64_t offset, std::uint64_t bytes) {
  if (stretches.empty() || stretches.back().first + stretches.back().second != offset)
    stretches.emplace_back(offset, 0);
  stretches.back().second += bytes;
}

/// Calls `visit` with the value, the start and the length of each run of one value other than zero.
template <class Value, class Visit>
void for_each_run(std::uint64_t count, Value value_at, Visit visit) {
  for (std::uint64_t start = 0, end = 0; start < count; start = end) {
    const auto value = value_at(start);
    while (end < count && value_at(end) == value) ++end;
    if (value != 0) visit(value, start, end - start);
  }
}

void append(std::vector<std::byte>& to, const std::byte* from, std::uint64_t bytes) {
  to.insert(to.end(), from, from + bytes);
}

}  // namespace

class Recorder::Listener final : public Watcher {
 public:
  explicit Listener(Recorder& recorder) : recorder_(recorder) {}

  Mask read(const Access& access, const Reach& reach) override {
    recorder_.note(access, reach);
    return 0;
  }
  void write(const Access& access, const Reach& reach, const Stored& /*stored*/) override {
    recorder_.note(access, reach);
  }
  void release_successor() override { recorder_.releases_successor_ = true; }

 private:
  Recorder& recorder_;
};

Recorder::Recorder(const Launch& launch, std::uint64_t most_bytes)
    : launch_(launch), pages_left_(most_bytes / page_bytes), memos_(launch.kernel.code.size()) {}

void Recorder::watch(Watchers& watchers) {
  watchers.add(std::make_unique<Listener>(*this), {Topic::global_memory, Topic::blocks});
}

Recorder::Memo Recorder::memo_for(const Access& access, Area& area) {
  const Instruction& instruction = access.instruction;
  const Strength& strength = instruction.strength;
  const bool is_strong = strength.kind != Stamp::plain;
  // Another thread of the host may answer a poll, at a time of its own.
  is_spoilt_ |= (is_strong && access.use != Use::write && area.is_shared_with_host) ||
                area.observer != nullptr || touchers_.size() == std::numeric_limits<std::uint16_t>::max();
  const auto [found, is_new] =
      numbers_.try_emplace({&area, launch_.kernel.module->place_of(*instruction.statement), access.use,
                            strength.kind, strength.observes, strength.reaches_host},
                           static_cast<std::uint16_t>(touchers_.size()));
  if (is_new) touchers_.push_back({&instruction, access.use, is_strong});
  Pages& pages = pages_[&area];
  pages.resize((area.bytes + page_bytes - 1) / page_bytes);
  return {&area, access.use, found->second, &pages};
}

void Recorder::note(const Access& access, const Reach& reach) {
  Area& area = *reach.area;
  // Each cooperative launch has a fresh barrier.
  if (is_spoilt_ || launch_.has_side_effects || area.address == launch_.grid_workspace) return;
  Memo& memo = memos_[access.instruction.number];
  if (memo.area != &area || memo.use != access.use) memo = memo_for(access, area);
  reach.for_each_stretch(access.bytes,
                         [&](std::uint64_t offset, std::uint64_t bytes) { mark(area, memo, offset, bytes); });
}

void Recorder::mark(Area& area, const Memo& memo, std::uint64_t offset, std::uint64_t bytes) {
  const std::uint16_t own = memo.toucher;
  const bool is_strong = touchers_[own].is_strong;
  for (const std::uint64_t end = offset + bytes; offset < end;) {
    std::unique_ptr<Page>& page = (*memo.pages)[offset / page_bytes];
    const std::uint64_t first = offset % page_bytes;
    if (!page) {
      is_spoilt_ |= pages_left_-- == 0;
      page = std::make_unique<Page>();
      const std::uint64_t start = offset - first;
      const std::uint64_t count = std::min(page_bytes, area.bytes - start);
      area.forget_what_the_host_wrote(start, count);
      std::memcpy(page->values.data(), area.data + start, count);
      if (!area.difference.empty()) std::memcpy(page->differences.data(), &area.difference[start], count);
    }
    const std::uint64_t count = std::min(end - offset, page_bytes - first);
    const std::span marks =
        std::span(memo.use == Use::read ? page->readers : page->writers).subspan(first, count);
    if (memo.use != Use::read && !is_strong) {
      std::ranges::fill(marks, own);
      std::fill_n(&page->readers[first], count, 0);
    } else {
      for (std::uint16_t& mark : marks) {
        if (mark == 0 || (mark != own && !is_strong && touchers_[mark].is_strong)) mark = own;
      }
    }
    offset += count;
  }
}

Recording::Part Recorder::part_of(const Area& area, const Pages& pages) const {
  Recording::Part part{area.address, area.bytes, !area.difference.empty(), area.is_scratch};
  std::map<std::uint16_t, Stretches> by_toucher;
  for (std::uint64_t number = 0; number < pages.size(); ++number) {
    if (!pages[number]) continue;
    const Page& page = *pages[number];
    const std::uint64_t start = number * page_bytes;
    for (const Marks* marks : {&page.writers, &page.readers}) {
      for_each_run(
          page_bytes, [&](std::uint64_t at) { return (*marks)[at]; },
          [&](std::uint16_t toucher, std::uint64_t at, std::uint64_t bytes) {
            extend(by_toucher[toucher], start + at, bytes);
          });
    }
    for_each_run(
        page_bytes, [&](std::uint64_t at) { return (page.writers[at] | page.readers[at]) != 0 ? 1 : 0; },
        [&](int, std::uint64_t at, std::uint64_t bytes) {
          extend(part.stretches, start + at, bytes);
          append(part.before.values, &page.values[at], bytes);
          if (part.has_differences) append(part.before.differences, &page.differences[at], bytes);
        });
  }
  for (auto& [number, stretches] : by_toucher)
    part.trails.push_back({touchers_[number].instruction, touchers_[number].use, std::move(stretches)});
  std::ranges::stable_partition(part.trails, [](const auto& trail) { return trail.use != Use::read; });
  if (!part.is_written()) return part;
  for (const auto& [offset, bytes] : part.stretches) {
    append(part.after.values, area.data + offset, bytes);
    if (part.has_differences) append(part.after.differences, &area.difference[offset], bytes);
  }
  return part;
}

std::optional<Recording> Recorder::finish() const {
  if (is_spoilt_ || launch_.has_side_effects) return std::nullopt;
  Recording recording{.kernel = &launch_.kernel, .releases_successor = releases_successor_};
  for (const auto& [area, pages] : pages_) recording.parts.push_back(part_of(*area, pages));
  return recording;
}

}  // namespace conformance::ptx
