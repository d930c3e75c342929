// Streams that have been made to wait for the harness's. Their work runs as late as CUDA allows: when that
// stream waits for them in turn, or else after all that is on it.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

namespace conformance::emulator {

using Work = std::vector<std::function<void()>>;

class SideStreams {
 public:
  bool holds_back(const void* stream) const { return earlier_.contains(stream); }
  void add(const void* stream, std::function<void()> work) {
    earlier_.at(stream).insert(held_.size());
    held_.push_back(std::move(work));
  }

  void fork(const void* stream) { earlier_[stream]; }
  void wait(const void* waiter, const void* awaited) {
    if (holds_back(awaited) && waiter != awaited) earlier_[waiter].merge(std::set(earlier_.at(awaited)));
  }
  /// Moves its work, and all that it waits for, to the end of `pending`.
  void join(const void* stream, Work& pending) {
    if (!holds_back(stream)) return;
    for (const std::size_t i : earlier_.at(stream)) release(i, pending);
  }
  /// Returns whether any work was left.
  bool join_all(Work& pending) {
    const std::size_t before = pending.size();
    for (std::size_t i = 0; i < held_.size(); ++i) release(i, pending);
    held_.clear();
    earlier_.clear();
    return pending.size() > before;
  }

 private:
  void release(std::size_t i, Work& pending) {
    if (held_[i]) pending.push_back(std::exchange(held_[i], nullptr));
  }

  /// In the order of its launch. What has been released is empty.
  Work held_;
  /// By stream: the work that must come before its next.
  std::map<const void*, std::set<std::size_t>> earlier_;
};

}  // namespace conformance::emulator
