// What a signal's handler can learn of the instruction that has faulted.
#pragma once

#include <ucontext.h>

#include <csignal>
#include <cstdint>

namespace conformance::ptx::processor {

#ifdef __x86_64__
inline constexpr greg_t trap_flag = 0x100;

inline std::uintptr_t instruction_in(const ucontext_t& context) {
  return static_cast<std::uintptr_t>(context.uc_mcontext.gregs[REG_RIP]);
}
inline bool was_writing(const ucontext_t& context) { return (context.uc_mcontext.gregs[REG_ERR] & 2) != 0; }
inline bool is_stepping(const ucontext_t& context) {
  return (context.uc_mcontext.gregs[REG_EFL] & trap_flag) != 0;
}
/// Whether SIGTRAP is to follow each instruction. Returns whether the processor can do that.
inline bool set_stepping(ucontext_t& context, bool steps) {
  context.uc_mcontext.gregs[REG_EFL] =
      (context.uc_mcontext.gregs[REG_EFL] & ~trap_flag) | (steps ? trap_flag : 0);
  return true;
}
#else
inline std::uintptr_t instruction_in(const ucontext_t& context) { return context.uc_mcontext.pc; }
inline bool was_writing(const ucontext_t& context) {
  for (const unsigned char* at = context.uc_mcontext.__reserved;;) {
    const auto& record = *reinterpret_cast<const esr_context*>(at);
    if (record.head.magic == ESR_MAGIC || record.head.size == 0)
      return record.head.size != 0 && (record.esr & 0x40) != 0;
    at += record.head.size;
  }
}
inline bool is_stepping(const ucontext_t& /*context*/) { return false; }
inline bool set_stepping(ucontext_t& /*context*/, bool /*steps*/) { return false; }
#endif

}  // namespace conformance::ptx::processor
