// Holds an ordinary access against the earlier ones to the same places.
#pragma once

#include "ptx/detectors/async_races.hpp"

namespace conformance::ptx {

struct Race {
  const Statement* statement = nullptr;
  const Statement* other = nullptr;
  std::string message{};
};

/// Returns the lanes whose race matters only if they use the value, and tells of it in `doubted`.
Mask compare_read(const Access& access, const Reach& reach, Ordering& ordering, Completions& completions,
                  Race& doubted);
/// For a read at an earlier time, since which nothing near it has been written.
void enter_read(const Access& access, const Reach& reach, Ordering& ordering, Completions& completions,
                std::uint32_t time);
void compare_write(const Access& access, const Reach& reach, Ordering& ordering, Completions& completions,
                   const Stored& stored);

}  // namespace conformance::ptx
