// What a signal's handler can learn of the instruction that has faulted.
#pragma once

#include <sys/syscall.h>
#include <ucontext.h>

#include <csignal>
#include <cstdint>

namespace conformance::ptx::processor {

#ifdef __x86_64__
inline constexpr greg_t trap_flag = 0x100;
inline constexpr long vfork_call = SYS_vfork;

inline std::uintptr_t instruction_in(const ucontext_t& context) {
  return static_cast<std::uintptr_t>(context.uc_mcontext.gregs[REG_RIP]);
}
/// The bytes that a packed load or sum of SSE or AVX reaches. For any other instruction, only the first
/// counts.
inline std::size_t bytes_reached(const ucontext_t& context) {
  const auto* code = reinterpret_cast<const std::uint8_t*>(instruction_in(context));
  enum : unsigned { none, x66, xF3, xF2 };
  unsigned prefix = none;
  std::size_t bytes = 16;
  if (code[0] == 0xC5 || (code[0] == 0xC4 && (code[1] & 31) == 1)) {
    code += code[0] == 0xC5 ? 1 : 2;
    prefix = *code & 3;
    bytes <<= *code >> 2 & 1;
  } else {
    prefix = *code == 0x66 ? x66 : *code == 0xF3 ? xF3 : *code == 0xF2 ? xF2 : none;
    code += prefix != none ? 1 : 0;
    code += (*code & 0xF0) == 0x40 ? 1 : 0;
    if (*code != 0x0F) return 1;
  }
  const unsigned opcode = code[1];
  const bool is_of_floats = prefix <= x66 && (opcode == 0x10 || opcode == 0x28 ||
                                              (opcode >= 0x51 && opcode <= 0x5F && opcode != 0x5A));
  const bool is_of_integers = prefix == x66
                                  ? opcode == 0x6F || (opcode >= 0x74 && opcode <= 0x76) || opcode >= 0xF8
                                  : prefix == xF3 && opcode == 0x6F;
  return is_of_floats || is_of_integers ? bytes : 1;
}
inline long system_call_in(const ucontext_t& context) { return context.uc_mcontext.gregs[REG_RAX]; }
inline void repeat_system_call(ucontext_t& context) { context.uc_mcontext.gregs[REG_RIP] -= 2; }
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
inline constexpr long vfork_call = SYS_clone;

inline std::uintptr_t instruction_in(const ucontext_t& context) { return context.uc_mcontext.pc; }
inline bool was_writing(const ucontext_t& context) {
  for (const unsigned char* at = context.uc_mcontext.__reserved;;) {
    const auto& record = *reinterpret_cast<const esr_context*>(at);
    if (record.head.magic == ESR_MAGIC || record.head.size == 0)
      return record.head.size != 0 && (record.esr & 0x40) != 0;
    at += record.head.size;
  }
}
inline std::size_t bytes_reached(const ucontext_t& /*context*/) { return 1; }
inline long system_call_in(const ucontext_t& context) {
  return static_cast<long>(context.uc_mcontext.regs[8]);
}
inline void repeat_system_call(ucontext_t& context) { context.uc_mcontext.pc -= 4; }
inline bool is_stepping(const ucontext_t& /*context*/) { return false; }
inline bool set_stepping(ucontext_t& /*context*/, bool /*steps*/) { return false; }
#endif

}  // namespace conformance::ptx::processor
