#include "ptx/execute/compiler.hpp"

#ifdef __x86_64__
#define XBYAK_NO_OP_NAMES
#include <xbyak/xbyak.h>

#include <set>
#include <span>

#include "ptx/instructions/common_work.hpp"

namespace conformance::ptx {
namespace {

constexpr int vector_bytes = 32;

bool can_be_compiled(const Kernel& kernel, const Instruction& instruction) {
  if (instruction.flow != Flow::collective)
    return instruction.flow == Flow::pure || instruction.only_fills_registers;
  const Slot members = instruction.in.back();
  return !instruction.is_guarded && (instruction.effect == nullptr || instruction.only_fills_registers) &&
         members.is_constant && *Frame{nullptr, kernel.constants.data()}.in(members) == all_lanes;
}

/// Whether the whole warp overwrites its result before anything reads that. Triton clears the registers of
/// each load so.
bool is_dead(std::span<const Instruction> code, std::size_t number) {
  constexpr std::size_t looked_at = 16;
  if (code[number].flow != Flow::pure || code[number].out.size() != 1) return false;
  const Slot result = code[number].out[0];
  for (const Instruction& later : code.subspan(number + 1, std::min(looked_at, code.size() - number - 1))) {
    if ((later.flow != Flow::pure && later.flow != Flow::effect) ||
        std::ranges::count(later.in, result) > 0 || (later.is_guarded && later.guard == result))
      return false;
    if (std::ranges::count(later.out, result) > 0) return !later.is_guarded && later.lanes == all_lanes;
  }
  return false;
}

class Compiler : public Xbyak::CodeGenerator {
 public:
  explicit Compiler(std::size_t instructions)
      : CodeGenerator(most_bytes_of_one * (instructions + 1), Xbyak::DontSetProtectRWE) {
    L(nan_);
    for (int i = 0; i < 8; ++i) dd(float_nan);
  }

  void add(std::span<Instruction> code, std::size_t first, std::size_t end) {
    align(16);
    Stretch& stretch = code[first].compiled;
    stretch = {getCurr<decltype(Stretch::run)>(), static_cast<u32>(end - first)};
    push(rbx);
    push(rbp);
    push(r12);
    mov(rbx, rdi);
    mov(rbp, rsi);
    mov(r12, rdx);
    for (std::size_t i = first; i < end; ++i) {
      own_ = &code[i];
      if (own_->flow == Flow::collective && (stretch.collective == nullptr || own_->orders_memory))
        stretch.collective = own_;
      if (is_dead(code, i) || (own_->pure == nullptr && own_->effect == nullptr)) continue;
      const auto found = own_->is_guarded ? forms().end() : forms().find(own_->pure);
      found != forms().end() ? found->second(*this) : call_its_function();
    }
    pop(r12);
    pop(rbp);
    pop(rbx);
    vzeroupper();
    ret();
  }

 private:
  static constexpr std::size_t most_bytes_of_one = 512;
  using Form = void (*)(Compiler&);
  using Operation = void (CodeGenerator::*)(const Xbyak::Xmm&, const Xbyak::Xmm&, const Xbyak::Operand&);
  using RealOperation = void (CodeGenerator::*)(const Xbyak::Xmm&, const Xbyak::Operand&,
                                                const Xbyak::Operand&);

  Xbyak::Address at(Slot slot, int offset) const {
    return ptr[(slot.is_constant ? rbp : rbx) + slot.offset + offset];
  }
  Xbyak::Address in(std::size_t place, int offset) const { return at(own_->in[place], offset); }

  /// `compute` leaves the part of the result at that offset in ymm0.
  template <class Compute>
  void for_each_part(Compute compute) {
    for (int offset = 0; offset < static_cast<int>(own_->out[0].bytes()); offset += vector_bytes) {
      compute(offset);
      vmovaps(at(own_->out[0], offset), ymm0);
    }
  }

  void make_canonical() {
    vcmpunordps(ymm1, ymm0, ymm0);
    vblendvps(ymm0, ymm0, ptr[rip + nan_], ymm1);
  }

  static void copy(Compiler& c) {
    c.for_each_part([&](int offset) { c.vmovaps(c.ymm0, c.in(0, offset)); });
  }
  template <Operation Operate>
  static void of_integers(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vmovaps(c.ymm0, c.in(0, offset));
      (c.*Operate)(c.ymm0, c.ymm0, c.in(1, offset));
    });
  }
  template <RealOperation Operate>
  static void of_reals(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vmovaps(c.ymm0, c.in(0, offset));
      (c.*Operate)(c.ymm0, c.ymm0, c.in(1, offset));
      c.make_canonical();
    });
  }
  static void fuse(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vmovaps(c.ymm0, c.in(2, offset));
      c.vmovaps(c.ymm1, c.in(0, offset));
      c.vfmadd231ps(c.ymm0, c.ymm1, c.in(1, offset));
      c.make_canonical();
    });
  }
  static void multiply_and_add(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vmovaps(c.ymm0, c.in(0, offset));
      c.vpmulld(c.ymm0, c.ymm0, c.in(1, offset));
      c.vpaddd(c.ymm0, c.ymm0, c.in(2, offset));
    });
  }
  template <bool IsSigned>
  static void widen(Compiler& c) {
    c.for_each_part([&](int offset) {
      IsSigned ? c.vpmovsxdq(c.ymm0, c.in(0, offset / 2)) : c.vpmovzxdq(c.ymm0, c.in(0, offset / 2));
    });
  }
  template <Operation Multiply>
  static void multiply_widely(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vpmovzxdq(c.ymm0, c.in(0, offset / 2));
      c.vpmovzxdq(c.ymm1, c.in(1, offset / 2));
      (c.*Multiply)(c.ymm0, c.ymm0, c.ymm1);
    });
  }

  /// With all lanes, the predicate is overwritten whole.
  template <Operation Compare, bool Swaps>
  static void compare(Compiler& c) {
    c.mov(c.ecx, c.own_->mode);
    for (int offset = 0; offset < 4 * vector_bytes; offset += vector_bytes) {
      c.vmovaps(c.ymm0, c.in(Swaps ? 1 : 0, offset));
      (c.*Compare)(c.ymm0, c.ymm0, c.in(Swaps ? 0 : 1, offset));
      c.vmovmskps(c.eax, c.ymm0);
      c.shl(c.eax, offset / 4);
      c.xor_(c.ecx, c.eax);
    }
    c.mov(c.at(c.own_->out[0], 0), c.ecx);
  }

  static const std::map<Pure, Form>& forms() {
    static const std::map<Pure, Form> all{
        {alike<u32, 1>(same), copy},
        {alike<u64, 1>(same), copy},
        {lanewise<s64, s32>(same), widen<true>},
        {lanewise<u64, u32>(same), widen<false>},
        {alike<u32, 2>(std::plus{}), of_integers<&CodeGenerator::vpaddd>},
        {alike<u64, 2>(std::plus{}), of_integers<&CodeGenerator::vpaddq>},
        {alike<u32, 2>(std::minus{}), of_integers<&CodeGenerator::vpsubd>},
        {alike<u64, 2>(std::minus{}), of_integers<&CodeGenerator::vpsubq>},
        {alike<u32, 2>(std::multiplies{}), of_integers<&CodeGenerator::vpmulld>},
        {alike<u32, 3>(product_plus), multiply_and_add},
        {lanewise<s64, s32, s32>(wide_product), multiply_widely<&CodeGenerator::vpmuldq>},
        {lanewise<u64, u32, u32>(wide_product), multiply_widely<&CodeGenerator::vpmuludq>},
        {alike<u32, 2>(std::bit_and{}), of_integers<&CodeGenerator::vpand>},
        {alike<u64, 2>(std::bit_and{}), of_integers<&CodeGenerator::vpand>},
        {alike<u32, 2>(std::bit_or{}), of_integers<&CodeGenerator::vpor>},
        {alike<u64, 2>(std::bit_or{}), of_integers<&CodeGenerator::vpor>},
        {alike<u32, 2>(std::bit_xor{}), of_integers<&CodeGenerator::vpxor>},
        {alike<u64, 2>(std::bit_xor{}), of_integers<&CodeGenerator::vpxor>},
        {alike<u32, 2>(shifted_left), of_integers<&CodeGenerator::vpsllvd>},
        {alike<u64, 2>(shifted_left), of_integers<&CodeGenerator::vpsllvq>},
        {lanewise<u32, u32, u32>(shifted_right), of_integers<&CodeGenerator::vpsrlvd>},
        {lanewise<s32, s32, u32>(shifted_right), of_integers<&CodeGenerator::vpsravd>},
        {lanewise<u64, u64, u64>(shifted_right), of_integers<&CodeGenerator::vpsrlvq>},
        {lanewise<bool, s32, s32>(std::less{}), compare<&CodeGenerator::vpcmpgtd, true>},
        {lanewise<bool, s32, s32>(std::equal_to{}), compare<&CodeGenerator::vpcmpeqd, false>},
        {lanewise<bool, u32, u32>(std::equal_to{}), compare<&CodeGenerator::vpcmpeqd, false>},
        {alike<float, 2>(Canonical<std::plus<>>{}), of_reals<&CodeGenerator::vaddps>},
        {alike<float, 2>(Canonical<std::minus<>>{}), of_reals<&CodeGenerator::vsubps>},
        {alike<float, 2>(Canonical<std::multiplies<>>{}), of_reals<&CodeGenerator::vmulps>},
        {alike<float, 3>(Canonical<std::remove_const_t<decltype(fused)>>{}), fuse}};
    return all;
  }

  /// No such function throws, so this code needs no tables for unwinding.
  void call_its_function() {
    Xbyak::Label after;
    if (own_->is_guarded) {
      mov(ecx, at(own_->guard, 0));
      xor_(ecx, own_->guard_flip);
      jz(after);
    } else {
      mov(ecx, all_lanes);
    }
    mov(rdi, reinterpret_cast<std::uintptr_t>(own_));
    if (own_->pure != nullptr) {
      mov(rsi, rbx);
      mov(rdx, rbp);
      mov(rax, reinterpret_cast<std::uintptr_t>(own_->pure));
    } else {
      mov(rsi, r12);
      mov(edx, ecx);
      mov(rax, reinterpret_cast<std::uintptr_t>(own_->effect));
    }
    call(rax);
    L(after);
  }

  Xbyak::Label nan_;
  const Instruction* own_ = nullptr;
};

}  // namespace

void compile(Kernel& kernel) {
  const std::span code(kernel.code);
  std::set<std::size_t> targets;
  for (const Instruction& instruction : code) {
    if (instruction.flow == Flow::branch) targets.insert(instruction.immediate);
  }
  const auto fits = [&](const Instruction& instruction) { return can_be_compiled(kernel, instruction); };
  const auto compiler =
      std::make_shared<Compiler>(static_cast<std::size_t>(std::ranges::count_if(code, fits)));
  for (std::size_t first = 0, end = 1; first < code.size(); first = end++) {
    if (!fits(code[first])) continue;
    while (end < code.size() && fits(code[end]) && !targets.contains(end)) ++end;
    // Alone, it would only give the host one more target of a call to predict.
    if (end > first + 1) compiler->add(code, first, end);
  }
  compiler->setProtectModeRE();
  kernel.compiled_code = compiler;
}

}  // namespace conformance::ptx
#else
void conformance::ptx::compile(Kernel& /*kernel*/) {}
#endif
