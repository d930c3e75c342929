#include "ptx/machine/finding.hpp"

#include <algorithm>
#include <utility>

namespace conformance::ptx {

const char* check_for(Finding::Kind kind) {
  switch (kind) {
    case Finding::Kind::illegal_address:
      return "guard_pages";
    case Finding::Kind::misaligned:
      return "alignment";
    case Finding::Kind::shared_memory:
      return "shared_memory";
    case Finding::Kind::address_space:
      return "address_space";
    case Finding::Kind::barrier:
      return "barrier";
    case Finding::Kind::race:
      return "race";
    case Finding::Kind::unwritten:
      return "unwritten";
    case Finding::Kind::launch_limit:
      return "launch";
    case Finding::Kind::misuse:
      return "runtime";
    case Finding::Kind::timeout:
      return "timeout";
    default:
      return "crash";
  }
}

std::size_t Findings::place_of(Finding finding) {
  std::ranges::sort(finding.lines);
  finding.lines.erase(std::unique(finding.lines.begin(), finding.lines.end()), finding.lines.end());
  const auto found = std::ranges::find_if(tallies_, [&](const Tally& tally) {
    return tally.first.kind == finding.kind && tally.first.lines == finding.lines;
  });
  const auto place = static_cast<std::size_t>(found - tallies_.begin());
  if (found == tallies_.end()) tallies_.push_back({std::move(finding)});
  return place;
}

void Findings::add(Finding::Kind kind, const void* first, const void* second,
                   const std::function<Finding()>& make) {
  const std::scoped_lock lock(mutex_);
  auto found = places_.find({kind, first, second});
  if (found == places_.end())
    found = places_.emplace(std::tuple{kind, first, second}, place_of(make())).first;
  ++tallies_[found->second].count;
}

void Findings::add(const Tally& tally) {
  const std::scoped_lock lock(mutex_);
  tallies_[place_of(tally.first)].count += tally.count;
}

bool Findings::is_empty() const {
  const std::scoped_lock lock(mutex_);
  return tallies_.empty();
}

std::vector<Findings::Tally> Findings::take() {
  const std::scoped_lock lock(mutex_);
  places_.clear();
  return std::exchange(tallies_, {});
}

}  // namespace conformance::ptx
