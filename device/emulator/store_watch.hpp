// Shows the host every state that a kernel's stores take a region through, which a polling thread would see
// only by luck. The region is write-protected, and each store is let through alone with the trap flag set.
#pragma once

#include <csignal>
#include <functional>

#include "device/runtime/runtime.hpp"

namespace conformance::emulator {

class StoreWatch {
 public:
#ifdef __x86_64__
  static constexpr bool is_possible = true;
#else
  static constexpr bool is_possible = false;
#endif

  /// `look` runs in a signal handler after each store. There is one watch at a time.
  StoreWatch(const Region& region, const std::function<void()>& look);
  StoreWatch(const StoreWatch&) = delete;
  StoreWatch& operator=(const StoreWatch&) = delete;
  ~StoreWatch();

  /// For the handler of SIGSEGV. Returns whether the fault was a watched store.
  static bool let_store_through(const void* address, void* context);

 private:
  static void after_store(int signal, siginfo_t* info, void* context);
  void set_writable(bool writable) const;

  const Region& region_;
  const std::function<void()>& look_;
  struct sigaction earlier_handler_{};
};

}  // namespace conformance::emulator
