#include "ptx/host/page_traps.hpp"

#include <gnu/libc-version.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "device/host/host_pages.hpp"
#include "ptx/host/processor.hpp"

namespace conformance::ptx::page_traps {
namespace {

/// A step takes some microseconds, and a page that is read in a loop may ask for any number.
constexpr std::int64_t most_steps_at_a_time = 20'000, most_steps = 200'000;

// A handler may use nothing on the heap until it has opened the pageable ones, so all this is static.
struct State {
  std::array<ClosedPages, most_pageable> pageable;
  std::size_t pageable_count;
  /// One of two lists in turn, since another thread's handler may be reading the last.
  std::atomic<const std::vector<ClosedPages>*> whole;
  std::atomic<bool> is_closed;
  std::atomic<std::uint64_t> closings;
  std::int64_t steps, steps_before;
  std::uintptr_t c_library_start, c_library_end;
  const std::function<bool(const HostAccess&)>* judge;
  struct sigaction earlier_fault, earlier_trap;
} state;

struct OfThread {
  bool is_in_runtime = false, is_stepping = false;
  /// The pages that the instruction in hand has needed.
  std::array<ClosedPages, 4> opened{};
  std::size_t opened_count = 0;
  std::uint64_t closings = 0, closings_at_retry = 0;
};
thread_local OfThread thread;

void protect(const ClosedPages& pages, bool closes) {
  const int access = !closes ? PROT_READ | PROT_WRITE : pages.may_be_read ? PROT_READ : PROT_NONE;
  mprotect(reinterpret_cast<void*>(pages.start), pages.end - pages.start, access);
}

bool holds(const ClosedPages& pages, std::uintptr_t address) {
  return address >= pages.start && address < pages.end;
}

ClosedPages page_of(ClosedPages pages, std::uintptr_t address) {
  pages.start = address - address % host_page_bytes();
  pages.end = pages.start + host_page_bytes();
  return pages;
}

std::span<ClosedPages> pageable() { return {state.pageable.data(), state.pageable_count}; }

/// One that can be read has been unmapped and mapped for something else, unless this has opened it.
void open_pageable() {
  for (ClosedPages& page : pageable()) {
    if (char byte = 0; !page.may_be_read && try_to_read(page.start, &byte, 1)) page = {};
    protect(page, false);
  }
}

void close_pageable() {
  for (const ClosedPages& page : state.is_closed ? pageable() : std::span<ClosedPages>()) protect(page, true);
}

std::optional<ClosedPages> find_whole(std::uintptr_t address) {
  const std::vector<ClosedPages>& all = *state.whole;
  const auto found = std::ranges::upper_bound(all, address, {}, &ClosedPages::end);
  return found != all.end() && holds(*found, address) ? std::optional(*found) : std::nullopt;
}

void on_fault(int signal, siginfo_t* info, void* context) {
  auto& registers = *static_cast<ucontext_t*>(context);
  const int error = errno;
  if (!processor::is_stepping(registers)) open_pageable();
  const auto address = reinterpret_cast<std::uintptr_t>(info->si_addr);
  const auto own =
      std::ranges::find_if(pageable(), [&](const ClosedPages& page) { return holds(page, address); });
  const std::optional<ClosedPages> pages = info->si_code <= 0 || !state.is_closed ? std::nullopt
                                           : own != pageable().end()              ? *own
                                                                                  : find_whole(address);
  if (!pages) {
    // Another thread may have opened it meanwhile.
    if (info->si_code <= 0 ||
        std::exchange(thread.closings_at_retry, state.closings.load()) == state.closings)
      pass_signal_on(signal, *info, state.earlier_fault);
    state.pageable = {};
    errno = error;
    return;
  }
  const std::uintptr_t instruction = processor::instruction_in(registers);
  const HostAccess access{address, 1, processor::was_writing(registers),
                          instruction >= state.c_library_start && instruction < state.c_library_end};
  const ClosedPages page = page_of(*pages, address);
  protect(page, false);
  thread.closings = state.closings;
  const bool stays_closed =
      thread.is_in_runtime || (!(page.are_pageable && access.is_by_c_library) && (*state.judge)(access));
  const bool may_step = thread.is_in_runtime ||
                        (++state.steps < std::min(state.steps_before + most_steps_at_a_time, most_steps));
  if (stays_closed && may_step && thread.opened_count < thread.opened.size() &&
      processor::set_stepping(registers, true)) {
    if (!page.are_pageable) thread.opened[thread.opened_count++] = page;
    thread.is_stepping = true;
  } else {
    if (own != pageable().end()) *own = {};
    if (!thread.is_stepping) close_pageable();
  }
  errno = error;
}

void on_step(int signal, siginfo_t* /*info*/, void* context) {
  if (!std::exchange(thread.is_stepping, false)) {
    sigaction(signal, &state.earlier_trap, nullptr);
    raise(signal);
    return;
  }
  const int error = errno;
  processor::set_stepping(*static_cast<ucontext_t*>(context), false);
  for (const ClosedPages& page : std::span(thread.opened).first(std::exchange(thread.opened_count, 0))) {
    if (state.is_closed && thread.closings == state.closings) protect(page, true);
  }
  errno = error;
  close_pageable();
}

/// A test framework may have put its own in place.
void install(int signal, void (*handler)(int, siginfo_t*, void*), struct sigaction& earlier) {
  struct sigaction action{};
  struct sigaction present{};
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  action.sa_sigaction = handler;
  sigaction(signal, &action, &present);
  if (present.sa_sigaction != handler) earlier = present;
}

/// The thread's own may be closed.
void give_thread_a_signal_stack() {
  constexpr std::size_t bytes = 1 << 20;
  stack_t stack{};
  sigaltstack(nullptr, &stack);
  if ((stack.ss_flags & SS_DISABLE) == 0 && stack.ss_size >= bytes) return;
  thread_local const std::shared_ptr<void> memory(
      map_host_pages(bytes, Memory::host, Populate::on_first_use).base, [](void* base) {
        const stack_t none{nullptr, SS_DISABLE, 0};
        sigaltstack(&none, nullptr);
        unmap_host_pages({static_cast<std::byte*>(base), bytes, Memory::host});
      });
  stack = {memory.get(), 0, bytes};
  sigaltstack(&stack, nullptr);
}

int find_c_library(dl_phdr_info* object, std::size_t /*size*/, void* /*data*/) {
  const auto known = reinterpret_cast<std::uintptr_t>(gnu_get_libc_version());
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  if (std::ranges::none_of(
          segments, [&](const auto& own) { return known - object->dlpi_addr - own.p_vaddr < own.p_memsz; }))
    return 0;
  state.c_library_start = object->dlpi_addr;
  for (const auto& own : segments)
    state.c_library_end = std::max(state.c_library_end, object->dlpi_addr + own.p_vaddr + own.p_memsz);
  return 1;
}

}  // namespace

void set_up(std::function<bool(const HostAccess&)> judge) {
  state.judge = new std::function(std::move(judge));
  state.whole = new std::vector<ClosedPages>;
  dl_iterate_phdr(find_c_library, nullptr);
  give_thread_a_signal_stack();
}

void close(const std::vector<ClosedPages>& pages) {
  if (pages.empty()) return;
  install(SIGSEGV, on_fault, state.earlier_fault);
  install(SIGTRAP, on_step, state.earlier_trap);
  give_thread_a_signal_stack();
  static auto* const lists = new std::array<std::vector<ClosedPages>, 2>;
  std::vector<ClosedPages>& whole = (*lists)[++state.closings % 2];
  whole.clear();
  for (const ClosedPages& own : pages) {
    if (!own.are_pageable) whole.push_back(own);
    if (own.are_pageable && state.pageable_count < most_pageable)
      state.pageable[state.pageable_count++] = own;
  }
  state.whole = &whole;
  state.steps_before = state.steps;
  // A stream's buffer may lie in one of them, and be written out with no further touch.
  if (state.pageable_count > 0) std::fflush(nullptr);
  state.is_closed = true;
  for (const ClosedPages& own : whole) protect(own, true);
  close_pageable();
}

void enter_runtime() { thread.is_in_runtime = true; }
void resume_program() { thread.is_in_runtime = false; }

void open() {
  if (!state.is_closed) return;
  // First, so that a step on its own stack closes nothing again.
  state.is_closed = false;
  open_pageable();
  state.pageable_count = 0;
  ++state.closings;
  for (const ClosedPages& own : *state.whole) protect(own, false);
}

void lend_to_system(const void* buffer, std::size_t bytes, bool writes) {
  if (!state.is_closed || bytes == 0) return;
  const auto start = reinterpret_cast<std::uintptr_t>(buffer);
  const auto overlaps = [&](const ClosedPages& own) { return own.start < start + bytes && start < own.end; };
  const bool was_in_runtime = std::exchange(thread.is_in_runtime, true);
  bool any = false;
  for (ClosedPages& own : pageable()) {
    if (!overlaps(own)) continue;
    protect(std::exchange(own, {}), false);
    any = true;
  }
  for (const ClosedPages& own : *state.whole) {
    if (!overlaps(own)) continue;
    protect({std::max(own.start, page_of(own, start).start),
             std::min(own.end, page_of(own, start + bytes - 1).end), true, false},
            false);
    any = true;
  }
  if (any && !was_in_runtime) {
    open_pageable();
    (*state.judge)({start, bytes, writes, false});
    close_pageable();
  }
  thread.is_in_runtime = was_in_runtime;
}

bool try_to_read(std::uintptr_t address, void* to, std::size_t bytes) {
  const iovec local{to, bytes};
  const iovec remote{reinterpret_cast<void*>(address), bytes};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
}

}  // namespace conformance::ptx::page_traps
