#include "device/emulator/store_watch.hpp"

#include <sys/mman.h>
#include <ucontext.h>

namespace conformance::emulator {
namespace {

const StoreWatch* active = nullptr;

void set_single_step([[maybe_unused]] void* context, [[maybe_unused]] bool on) {
#ifdef __x86_64__
  constexpr greg_t trap_flag = 0x100;
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  flags = on ? flags | trap_flag : flags & ~trap_flag;
#endif
}

}  // namespace

StoreWatch::StoreWatch(const Region& region, const std::function<void()>& look)
    : region_(region), look_(look) {
  struct sigaction action{};
  action.sa_sigaction = after_store;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGTRAP, &action, &earlier_handler_);
  active = this;
  set_writable(false);
}

StoreWatch::~StoreWatch() {
  set_writable(true);
  active = nullptr;
  sigaction(SIGTRAP, &earlier_handler_, nullptr);
}

void StoreWatch::set_writable(bool writable) const {
  mprotect(region_.base, region_.bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ);
}

bool StoreWatch::let_store_through(const void* address, void* context) {
  if (active == nullptr || address < active->region_.base ||
      address >= active->region_.base + active->region_.bytes) {
    return false;
  }
  active->set_writable(true);
  set_single_step(context, true);
  return true;
}

void StoreWatch::after_store(int /*signal*/, siginfo_t* /*info*/, void* context) {
  set_single_step(context, false);
  active->set_writable(false);
  active->look_();
}

}  // namespace conformance::emulator
