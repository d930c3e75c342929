#include "ptx/host/page_traps.hpp"

#include <gnu/libc-version.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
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
  std::array<bool, most_pageable> has_closed;
  /// As they were closed, also those that have been given up since.
  std::array<ClosedPages, most_pageable> first_pageable;
  /// One of two lists in turn, since another thread's handler may be reading the last.
  std::atomic<const std::vector<ClosedPages>*> whole;
  std::atomic<bool> is_closed;
  std::atomic<std::uint64_t> closings;
  std::int64_t steps, steps_before;
  std::uintptr_t c_library_start, c_library_end;
  const std::function<bool(const HostAccess&)>* judge;
  struct sigaction earlier_fault, earlier_trap, earlier_call;
} state;

struct OfThread {
  bool is_in_runtime = false, is_stepping = false, is_judging = false;
  /// So that a step on its own stack closes nothing again.
  bool keeps_open = false;
  /// Linux reads it at each system call. One on a closed page would fail, so with a pageable one closed, each
  /// traps.
  volatile char call_filter = SYSCALL_DISPATCH_FILTER_ALLOW;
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

/// Either of these two may be interrupted by a handler that calls both.
void open_pageable() {
  thread.call_filter = SYSCALL_DISPATCH_FILTER_ALLOW;
  for (std::size_t i = 0; i < state.pageable_count; ++i) {
    ClosedPages& page = state.pageable[i];
    // One that can be read all the same has been unmapped, and mapped for something else.
    char byte = 0;
    if (std::exchange(state.has_closed[i], false) && !page.may_be_read && try_to_read(page.start, &byte, 1))
      page = {};
    protect(page, false);
  }
}

void close_pageable() {
  if (!state.is_closed || thread.keeps_open ||
      std::ranges::all_of(pageable(), [](const ClosedPages& page) { return page.end == 0; }))
    return;
  for (std::size_t i = 0; i < state.pageable_count; ++i) {
    protect(state.pageable[i], true);
    state.has_closed[i] = true;
  }
  thread.call_filter = SYSCALL_DISPATCH_FILTER_BLOCK;
}

/// A handler may have given it up just while another thread was closing it.
bool was_pageable(std::uintptr_t address) {
  return std::ranges::any_of(state.first_pageable,
                             [&](const ClosedPages& page) { return holds(page, address); });
}

std::optional<ClosedPages> find_whole(std::uintptr_t address) {
  const std::vector<ClosedPages>& all = *state.whole;
  const auto found = std::ranges::upper_bound(all, address, {}, &ClosedPages::end);
  return found != all.end() && holds(*found, address) ? std::optional(*found) : std::nullopt;
}

bool is_worth_watching(const HostAccess& access) {
  thread.is_judging = true;
  const bool verdict = (*state.judge)(access);
  thread.is_judging = false;
  return verdict;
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
  if (!pages && info->si_code > 0 && was_pageable(address) && open_host_page(info->si_addr)) {
    errno = error;
    return;
  }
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
  const bool is_by_c_library = instruction >= state.c_library_start && instruction < state.c_library_end;
  // At the start of a page, the access may have begun in the one before.
  const bool is_whole = !is_by_c_library && address % host_page_bytes() != 0;
  const HostAccess access{address, !is_whole ? 1 : processor::bytes_reached(registers),
                          processor::was_writing(registers),
                          is_by_c_library ? HostAccess::c_library : HostAccess::program};
  const ClosedPages page = page_of(*pages, address);
  protect(page, false);
  thread.closings = state.closings;
  // The judge may allocate, which it must not do from within malloc.
  const bool may_be_judged =
      !page.are_pageable || !is_by_c_library || (address >= page.busy_start && address < page.busy_end);
  const bool stays_closed = thread.is_in_runtime || (may_be_judged && is_worth_watching(access));
  const bool may_step = thread.is_in_runtime || !page.are_pageable ||
                        ++state.steps < std::min(state.steps_before + most_steps_at_a_time, most_steps);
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

void on_system_call(int /*signal*/, siginfo_t* /*info*/, void* context) {
  auto& registers = *static_cast<ucontext_t*>(context);
  const int error = errno;
  open_pageable();
  processor::repeat_system_call(registers);
  // After these, a trap might reach another thread or program, or be blocked.
  constexpr std::array<long, 9> unsafe{SYS_sigaltstack,  SYS_clone,        SYS_clone3,
                                       SYS_execve,       SYS_execveat,     SYS_rt_sigprocmask,
                                       SYS_rt_sigaction, SYS_rt_sigreturn, processor::vfork_call};
  thread.is_stepping = std::ranges::count(unsafe, processor::system_call_in(registers)) == 0 &&
                       ++state.steps < most_steps && processor::set_stepping(registers, true);
  if (!thread.is_stepping) state.pageable = {};
  errno = error;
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
        thread.keeps_open = true;
        open_pageable();
        state.pageable = {};
        const stack_t none{nullptr, SS_DISABLE, 0};
        sigaltstack(&none, nullptr);
        unmap_host_pages({static_cast<std::byte*>(base), bytes, Memory::host});
      });
  stack = {memory.get(), 0, bytes};
  sigaltstack(&stack, nullptr);
}

/// All but the one by which a handler returns. Linux before 5.11 cannot.
void trap_system_calls() {
  constexpr int bytes_of_return = 16;
  install(SIGSYS, on_system_call, state.earlier_call);
  struct sigaction installed{};
  sigaction(SIGSYS, nullptr, &installed);
  prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, installed.sa_restorer, bytes_of_return,
        &thread.call_filter);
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
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  if (sigismember(&blocked, SIGSEGV) == 1 || sigismember(&blocked, SIGTRAP) == 1 ||
      sigismember(&blocked, SIGSYS) == 1)
    return;
  install(SIGSEGV, on_fault, state.earlier_fault);
  install(SIGTRAP, on_step, state.earlier_trap);
  if (thread.keeps_open) return;  // It is ending.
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
  state.first_pageable = {};
  std::ranges::copy(pageable(), state.first_pageable.begin());
  state.steps_before = state.steps;
  // A stream's buffer may lie in one of them, and be written out with no further touch.
  if (state.pageable_count > 0) {
    std::fflush(nullptr);
    trap_system_calls();
  }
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

void hand_over(const void* buffer, std::size_t bytes, bool writes) {
  if (!state.is_closed || bytes == 0 || thread.is_in_runtime || thread.is_judging) return;
  const auto start = reinterpret_cast<std::uintptr_t>(buffer);
  const auto overlaps = [&](const ClosedPages& own) { return own.start < start + bytes && start < own.end; };
  if (std::ranges::none_of(state.first_pageable, overlaps) && std::ranges::none_of(*state.whole, overlaps))
    return;
  thread.is_in_runtime = thread.keeps_open = true;
  open_pageable();
  std::ranges::replace_if(pageable(), overlaps, ClosedPages{});
  for (const ClosedPages& own : *state.whole) {
    if (overlaps(own))
      protect({std::max(own.start, page_of(own, start).start),
               std::min(own.end, page_of(own, start + bytes - 1).end), true, false},
              false);
  }
  is_worth_watching({start, bytes, writes, HostAccess::call});
  thread.keeps_open = false;
  close_pageable();
  thread.is_in_runtime = false;
}

bool try_to_read(std::uintptr_t address, void* to, std::size_t bytes) {
  const iovec local{to, bytes};
  const iovec remote{reinterpret_cast<void*>(address), bytes};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
}

}  // namespace conformance::ptx::page_traps
