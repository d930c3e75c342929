// Sees the host's accesses to chosen pages, by closing them. After a harmless one the page is opened for that
// one instruction.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace conformance::ptx {

struct ClosedPages {
  std::uintptr_t start, end;
  bool may_be_read;
  /// One page that may hold anything of the process's, such as a stack or malloc's notes. It stays open once
  /// the C library has touched it, outside the part in which work is under way.
  bool are_pageable;
  std::uintptr_t busy_start = 0, busy_end = 0;
};

struct HostAccess {
  std::uintptr_t address;
  std::size_t bytes;
  bool writes;
  enum By : std::uint8_t {
    program,
    /// Such as memcpy, which may only move what it reads.
    c_library,
    /// A function that uses a whole buffer, such as fwrite.
    call,
  } by;
};

/// There is one set of traps in a process. Call these under the device's lock.
namespace page_traps {

inline constexpr std::size_t most_pageable = 32;

/// `judge` returns whether that page is still worth watching. It must take the device's lock.
void set_up(std::function<bool(const HostAccess&)> judge);
void close(const std::vector<ClosedPages>& pages);
void open();
/// Between these two, what the thread does is the runtime's work, and is not judged. They need no lock.
void enter_runtime();
void resume_program();

/// Before a function uses a whole buffer. It is judged as one access, and its pages stay open.
void hand_over(const void* buffer, std::size_t bytes, bool writes);

/// Copies from any address. Returns whether it could.
bool try_to_read(std::uintptr_t address, void* to, std::size_t bytes);

}  // namespace page_traps
}  // namespace conformance::ptx
