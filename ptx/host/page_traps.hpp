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
  /// Whether they may hold anything of the process's, such as a stack or malloc's notes. The C library hands
  /// those to system calls, which would fail on a closed page. So such a page stays open once it has touched
  /// it.
  bool are_pageable;
};

struct HostAccess {
  std::uintptr_t address;
  std::size_t bytes;
  bool writes;
  /// Such as by memcpy, which may only move what it reads.
  bool is_by_c_library;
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

/// Before a system call on a buffer. It is judged as one access, and its pages stay open.
void lend_to_system(const void* buffer, std::size_t bytes, bool writes);

/// Copies from any address. Returns whether it could.
bool try_to_read(std::uintptr_t address, void* to, std::size_t bytes);

}  // namespace page_traps
}  // namespace conformance::ptx
