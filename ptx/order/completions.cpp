#include "ptx/order/completions.hpp"

#include <algorithm>

namespace conformance::ptx {

Completions::Record& Completions::operator[](Completion completion) {
  if (completion >= records_.size()) records_.resize(completion + 1);
  return records_[completion];
}

void Completions::note_work(const Asynchrony& asynchrony, const Block& block) {
  Record& record = (*this)[asynchrony.completion];
  record.has_work = true;
  record.block = block.number;
  if (const Mbarrier* const barrier = asynchrony.barrier)
    std::tie(record.phase, record.area, record.offset) =
        std::tie(barrier->phase, barrier->area, barrier->offset);
}

void Completions::note_wait(Completion completion, const Warp& warp, Mask lanes, std::uint32_t time) {
  Record& record = (*this)[completion];
  const auto has_them = [&](const Witness& own) {
    return own.block == warp.block.number && own.warp == warp.index && (lanes & ~own.lanes) == 0;
  };
  if (record.has_work && std::ranges::none_of(record.witnesses, has_them))
    record.witnesses.push_back({warp.block.number, warp.index, lanes, time});
}

bool Completions::is_settled(Completion completion, const Ordering& ordering) const {
  return std::ranges::any_of(records_[completion].witnesses, [&](const Witness& own) {
    return own.block == ordering.block() && own.time < ordering.last_full_barrier();
  });
}

bool Completions::precedes(Completion completion, Ordering& ordering, unsigned thread) {
  const Witness own{ordering.block(), thread / warp_size, 1U << thread % warp_size, ordering.now()};
  const auto is_own = [&](const Witness& other) {
    return other.block == own.block && other.warp == own.warp && (other.lanes & own.lanes) != 0;
  };
  if (std::ranges::any_of(records_[completion].witnesses, is_own)) return true;
  const auto is_earlier = [&](const Witness& other) {
    for (Mask rest = other.lanes; rest != 0; rest &= rest - 1) {
      const Stamp wait{.time = other.time, .thread = other.warp * warp_size + first_of(rest)};
      if (ordering.precedes_from(other.block, wait, false, thread)) return true;
    }
    return false;
  };
  for (Completion later = completion; later != 0; later = (*this)[later].next) {
    if (std::ranges::none_of((*this)[later].witnesses, is_earlier)) continue;
    // So that it is quick to ask again.
    std::vector<Witness>& witnesses = records_[completion].witnesses;
    if (!witnesses.empty() && std::tie(witnesses.back().block, witnesses.back().warp,
                                       witnesses.back().time) == std::tie(own.block, own.warp, own.time)) {
      witnesses.back().lanes |= own.lanes;
    } else {
      witnesses.push_back(own);
    }
    return true;
  }
  return false;
}

}  // namespace conformance::ptx
