#include "ptx/execute/compiler.hpp"

#ifdef __x86_64__
#define XBYAK_NO_OP_NAMES
#include <xbyak/xbyak.h>

#include <ranges>
#include <set>
#include <span>

#include "ptx/execute/recent_rows.hpp"
#include "ptx/instructions/common_work.hpp"

namespace conformance::ptx {
namespace {

constexpr int vector_bytes = 32, parts = 4;

bool can_be_compiled(const Kernel& kernel, const Instruction& instruction) {
  if (instruction.flow != Flow::collective)
    return instruction.flow == Flow::pure || instruction.only_fills_registers ||
           instruction.known == Known::check_of_holds;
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
  explicit Compiler(const Kernel& kernel, std::size_t instructions)
      : CodeGenerator(most_bytes_of_one * (instructions + 1), Xbyak::DontSetProtectRWE), kernel_(kernel) {
    L(nan_);
    for (int i = 0; i < 8; ++i) dd(float_nan);
    L(lane_bits_);
    for (const u32 bit : lane_bits<u32>) dd(bit);
  }

  void add(std::span<Instruction> code, std::size_t first, std::size_t end) {
    align(16);
    Stretch& stretch = code[first].compiled;
    stretch = {getCurr<decltype(Stretch::run)>(), static_cast<u32>(end - first)};
    // The fifth only keeps the stack aligned.
    const std::array saved{rbx, rbp, r12, r13, r14};
    for (const Xbyak::Reg64& own : saved) push(own);
    mov(rbx, rdi);
    mov(rbp, rsi);
    mov(r12, rdx);
    mov(r13, rcx);
    for (std::size_t i = first; i < end; ++i) {
      own_ = &code[i];
      if (own_->flow == Flow::collective && (stretch.collective == nullptr || own_->orders_memory))
        stretch.collective = own_;
      stretch.skips_holds |= own_->known == Known::check_of_holds;
      if (own_->known == Known::check_of_holds || is_dead(code, i) ||
          (own_->pure == nullptr && own_->effect == nullptr))
        continue;
      for_each_lane(own_->last_reads, [&](unsigned place) {
        if (RecentRows::Row* const row = recent_.find(own_->in[place])) row->is_read_last = true;
      });
      own_->is_guarded ? call_function() : form_of (*own_)(*this);
      recent_.forget_those_read_last();
    }
    store_recent_rows();
    for (const Xbyak::Reg64& own : saved | std::views::reverse) pop(own);
    vzeroupper();
    ret();
  }

 private:
  static constexpr std::size_t most_bytes_of_one = 1024;
  using Form = void (*)(Compiler&);
  using Operation = void (CodeGenerator::*)(const Xbyak::Xmm&, const Xbyak::Xmm&, const Xbyak::Operand&);
  using RealOperation = void (CodeGenerator::*)(const Xbyak::Xmm&, const Xbyak::Operand&,
                                                const Xbyak::Operand&);
  /// Reals may be given, and may give, any NaN.
  enum class As : std::uint8_t { bits, reals };

  Xbyak::Address at(Slot slot, int offset) const {
    return ptr[(slot.is_constant ? rbp : rbx) + slot.offset + offset];
  }
  /// It lasts until the next call.
  const Xbyak::Operand& in(std::size_t place, int offset) {
    const RecentRows::Row* const row = recent_.find(own_->in[place]);
    if (row == nullptr) return address_.emplace(at(own_->in[place], offset));
    return register_ = Xbyak::Ymm(row->first_register + offset / vector_bytes);
  }

  void replace_nans(const Xbyak::Ymm& values) {
    vcmpunordps(ymm1, values, values);
    vblendvps(values, values, ptr[rip + nan_], ymm1);
  }
  void make_canonical(RecentRows::Row& row) {
    for (int part = 0; row.is_raw && part < parts; ++part)
      replace_nans(Xbyak::Ymm(row.first_register + part));
    row.is_raw = false;
  }
  void store(RecentRows::Row& row) {
    if (!row.slot || std::exchange(row.is_stored, true)) return;
    make_canonical(row);
    for (int part = 0; part < parts; ++part)
      vmovaps(at(*row.slot, part * vector_bytes), Xbyak::Ymm(row.first_register + part));
  }
  void store_recent_rows() {
    for (RecentRows::Row& row : recent_) store(row);
    recent_ = {};
  }
  void for_each_recent_input(void (Compiler::*work)(RecentRows::Row&)) {
    for (const Slot slot : own_->in) {
      if (RecentRows::Row* const row = recent_.find(slot)) (this->*work)(*row);
    }
  }
  /// Gives the first of the registers that are to hold it.
  int make_room_for(Slot result) {
    RecentRows::Row& row = recent_.place_for(result);
    if (row.slot != result && !row.is_read_last) store(row);
    return row.first_register;
  }

  /// `compute` leaves the part of the result at that offset in ymm0. It may use ymm1 to ymm3.
  template <class Compute>
  void for_each_part(Compute compute, As as = As::bits, std::size_t place = 0) {
    if (as == As::bits) for_each_recent_input(&Compiler::make_canonical);
    const Slot result = own_->out[place];
    const bool is_kept = result.width == Slot::Width::narrow;
    const int first = is_kept ? make_room_for(result) : 0;
    for (int offset = 0; offset < static_cast<int>(result.bytes()); offset += vector_bytes) {
      compute(offset);
      is_kept ? vmovaps(Xbyak::Ymm(first + offset / vector_bytes), ymm0) : vmovaps(at(result, offset), ymm0);
    }
    if (is_kept) recent_.add(result, as == As::reals);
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
    c.for_each_part(
        [&](int offset) {
          c.vmovaps(c.ymm0, c.in(0, offset));
          (c.*Operate)(c.ymm0, c.ymm0, c.in(1, offset));
        },
        As::reals);
  }
  static void fuse(Compiler& c) {
    c.for_each_part(
        [&](int offset) {
          c.vmovaps(c.ymm0, c.in(2, offset));
          c.vmovaps(c.ymm1, c.in(0, offset));
          c.vfmadd231ps(c.ymm0, c.ymm1, c.in(1, offset));
        },
        As::reals);
  }
  /// The host's gives its second operand for equals and NaNs, so it is taken in both orders.
  template <RealOperation Choose, RealOperation OfEquals>
  static void extreme(Compiler& c) {
    c.for_each_part(
        [&](int offset) {
          c.vmovaps(c.ymm2, c.in(0, offset));
          c.vmovaps(c.ymm3, c.in(1, offset));
          const auto replace_nan = [&](const Xbyak::Ymm& own, const Xbyak::Ymm& other) {
            c.vcmpunordps(c.ymm1, own, own);
            c.vblendvps(own, own, other, c.ymm1);
          };
          replace_nan(c.ymm2, c.ymm3);
          replace_nan(c.ymm3, c.ymm2);
          (c.*Choose)(c.ymm0, c.ymm2, c.ymm3);
          (c.*Choose)(c.ymm1, c.ymm3, c.ymm2);
          (c.*OfEquals)(c.ymm0, c.ymm0, c.ymm1);
        },
        As::reals);
  }
  /// The host keeps the top of a NaN's payload, so the GPU's one NaN gives the GPU's.
  static void narrow_to_float16(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vmovaps(c.ymm0, c.in(0, offset));
      c.replace_nans(c.ymm0);
      c.vcvtps2ph(c.xmm0, c.ymm0, 0);
      c.vpmovzxwd(c.ymm0, c.xmm0);
    });
  }
  static void multiply_and_add(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vmovaps(c.ymm0, c.in(0, offset));
      c.vpmulld(c.ymm0, c.ymm0, c.in(1, offset));
      c.vpaddd(c.ymm0, c.ymm0, c.in(2, offset));
    });
  }
  static void pick(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vpbroadcastd(c.ymm1, c.at(c.own_->in[2], 0));
      c.vpand(c.ymm1, c.ymm1, c.ptr[c.rip + c.lane_bits_ + offset]);
      c.vpcmpeqd(c.ymm1, c.ymm1, c.ptr[c.rip + c.lane_bits_ + offset]);
      c.vmovaps(c.ymm0, c.in(1, offset));
      c.vblendvps(c.ymm0, c.ymm0, c.in(0, offset), c.ymm1);
    });
  }
  static void join_halves(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vmovaps(c.ymm0, c.in(1, offset));
      c.vpslld(c.ymm0, c.ymm0, 16);
      c.vpblendw(c.ymm0, c.ymm0, c.in(0, offset), 0x55);
    });
  }
  static void flush(Compiler& c) {
    c.for_each_part([&](int offset) {
      c.vmovaps(c.ymm0, c.in(0, offset));
      c.vpand(c.ymm1, c.ymm0, c.in(1, offset));
      c.vpxor(c.ymm2, c.ymm2, c.ymm2);
      c.vpcmpeqd(c.ymm1, c.ymm1, c.ymm2);
      c.vpand(c.ymm2, c.ymm0, c.in(2, offset));
      c.vblendvps(c.ymm0, c.ymm0, c.ymm2, c.ymm1);
    });
  }
  template <bool IsSigned>
  static void widen(Compiler& c) {
    c.for_each_recent_input(&Compiler::store);
    c.for_each_part([&](int offset) {
      IsSigned ? c.vpmovsxdq(c.ymm0, c.at(c.own_->in[0], offset / 2))
               : c.vpmovzxdq(c.ymm0, c.at(c.own_->in[0], offset / 2));
    });
  }
  template <Operation Multiply>
  static void multiply_widely(Compiler& c) {
    c.for_each_recent_input(&Compiler::store);
    c.for_each_part([&](int offset) {
      c.vpmovzxdq(c.ymm0, c.at(c.own_->in[0], offset / 2));
      c.vpmovzxdq(c.ymm1, c.at(c.own_->in[1], offset / 2));
      (c.*Multiply)(c.ymm0, c.ymm0, c.ymm1);
    });
  }

  /// With all lanes, the predicate is overwritten whole. `holds` leaves a part's truths in ymm0.
  template <class Holds>
  void set_predicate(Holds holds, u32 flipped = 0) {
    for_each_recent_input(&Compiler::make_canonical);
    mov(ecx, own_->mode ^ flipped);
    for (int offset = 0; offset < parts * vector_bytes; offset += vector_bytes) {
      holds(offset);
      vmovmskps(eax, ymm0);
      shl(eax, offset / 4);
      xor_(ecx, eax);
    }
    mov(at(own_->out[0], 0), ecx);
  }
  template <Operation Compare, bool Swaps>
  static void compare(Compiler& c) {
    c.set_predicate([&](int offset) {
      c.vmovaps(c.ymm0, c.in(Swaps ? 1 : 0, offset));
      (c.*Compare)(c.ymm0, c.ymm0, c.in(Swaps ? 0 : 1, offset));
    });
  }
  static void is_below(Compiler& c) {
    const auto is_at_least = [&](int offset) {
      c.vmovaps(c.ymm0, c.in(0, offset));
      c.vpmaxud(c.ymm1, c.ymm0, c.in(1, offset));
      c.vpcmpeqd(c.ymm0, c.ymm0, c.ymm1);
    };
    c.set_predicate(is_at_least, all_lanes);
  }

  template <void (CodeGenerator::*Operate)(const Xbyak::Operand&, const Xbyak::Operand&)>
  static void of_predicates(Compiler& c) {
    c.mov(c.ecx, c.at(c.own_->in[0], 0));
    (c.*Operate)(c.ecx, c.at(c.own_->in[1], 0));
    c.mov(c.at(c.own_->out[0], 0), c.ecx);
  }

  void broadcast(const Xbyak::Address& value, std::size_t place) {
    const bool is_wide = own_->out[place].width == Slot::Width::wide;
    const auto fetch = [&](int offset) {
      if (offset == 0) is_wide ? vpbroadcastq(ymm0, value) : vpbroadcastd(ymm0, value);
    };
    for_each_part(fetch, As::bits, place);
  }
  template <std::size_t Offset>
  static void along_axis(Compiler& c) {
    c.broadcast(c.ptr[c.r13 + Offset + c.own_->mode * sizeof(u32)], 0);
  }
  static void thread_index(Compiler& c) {
    const std::size_t row =
        offsetof(Surroundings, thread_index) + std::size_t{c.own_->mode} * c.own_->out[0].bytes();
    c.for_each_part([&](int offset) { c.vmovaps(c.ymm0, c.ptr[c.r13 + row + offset]); });
  }
  static void parameters(Compiler& c) {
    c.mov(c.rax, c.ptr[c.r13 + offsetof(Surroundings, parameters)]);
    for (std::size_t i = 0; i < c.own_->out.size(); ++i)
      c.broadcast(c.ptr[c.rax + c.own_->immediate + i * c.own_->type.bytes()], i);
  }
  static void butterfly(Compiler& c) {
    const u32 distance = *Frame{nullptr, c.kernel_.constants.data()}.in(c.own_->in[1]) & 31;
    const int first = c.make_room_for(c.own_->out[0]);
    const RecentRows::Row* const source = c.recent_.find(c.own_->in[0]);
    // All parts are fetched first, since the result may take their place.
    for (int part = 0; part < parts; ++part)
      c.vmovaps(Xbyak::Ymm(part), c.in(0, (part ^ static_cast<int>(distance / 8)) * vector_bytes));
    for (int part = 0; part < parts; ++part) {
      const Xbyak::Ymm own(part);
      if ((distance & 4) != 0) c.vperm2f128(own, own, own, 1);
      c.vpermilps(Xbyak::Ymm(first + part), own, static_cast<std::uint8_t>(0xE4 ^ (distance & 3) * 0x55));
    }
    c.recent_.add(c.own_->out[0], source != nullptr && source->is_raw);
    c.mov(c.dword[c.rbx + c.own_->out[1].offset], -1);
  }

  static Form form_of(const Instruction& instruction) {
    switch (instruction.known) {
      case Known::thread_index:
        return thread_index;
      case Known::block_index:
        return along_axis<offsetof(Surroundings, block_index)>;
      case Known::block_size:
        return along_axis<offsetof(Surroundings, block_size)>;
      case Known::parameters:
        return parameters;
      case Known::butterfly:
        return butterfly;
      default:
        return forms().contains(instruction.pure) ? forms().at(instruction.pure)
                                                  : [](Compiler& c) { c.call_function(); };
    }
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
        {lanewise<bool, u32, u32>(std::less{}), is_below},
        {on_predicates<std::bit_and<>>, of_predicates<&CodeGenerator::and_>},
        {on_predicates<std::bit_or<>>, of_predicates<&CodeGenerator::or_>},
        {on_predicates<std::bit_xor<>>, of_predicates<&CodeGenerator::xor_>},
        {lanewise<u32, u32, u32, bool>(picked), pick},
        {alike<u32, 2>(joined_halves), join_halves},
        {alike<u32, 3>(flushed_by_masks), flush},
        {lanewise<u32, float>(nearest_float16), narrow_to_float16},
        {alike<float, 2>(Canonical<Extreme<true>>{}), extreme<&CodeGenerator::vminps, &CodeGenerator::vorps>},
        {alike<float, 2>(Canonical<Extreme<false>>{}),
         extreme<&CodeGenerator::vmaxps, &CodeGenerator::vandps>},
        {lanewise<bool, s32, s32>(std::equal_to{}), compare<&CodeGenerator::vpcmpeqd, false>},
        {lanewise<bool, u32, u32>(std::equal_to{}), compare<&CodeGenerator::vpcmpeqd, false>},
        {alike<float, 2>(Canonical<std::plus<>>{}), of_reals<&CodeGenerator::vaddps>},
        {alike<float, 2>(Canonical<std::minus<>>{}), of_reals<&CodeGenerator::vsubps>},
        {alike<float, 2>(Canonical<std::multiplies<>>{}), of_reals<&CodeGenerator::vmulps>},
        {alike<float, 3>(Canonical<std::remove_const_t<decltype(fused)>>{}), fuse}};
    return all;
  }

  /// No such function throws, so this code needs no tables for unwinding.
  void call_function() {
    store_recent_rows();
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

  const Kernel& kernel_;
  Xbyak::Label nan_, lane_bits_;
  RecentRows recent_;
  std::optional<Xbyak::Address> address_;
  Xbyak::Ymm register_;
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
      std::make_shared<Compiler>(kernel, static_cast<std::size_t>(std::ranges::count_if(code, fits)));
  for (std::size_t first = 0, end = 1; first < code.size(); first = end++) {
    if (!fits(code[first])) continue;
    // One check of holds would keep a long stretch from running beside a wgmma.
    constexpr std::size_t long_stretch = 16;
    for (std::size_t unchecked = 0; end < code.size() && fits(code[end]) && !targets.contains(end); ++end) {
      const bool is_check = code[end].known == Known::check_of_holds;
      if (is_check && unchecked >= long_stretch) break;
      unchecked = is_check ? 0 : unchecked + 1;
    }
    // Alone, it would only give the host one more target of a call to predict.
    if (end > first + 1 || code[first].known == Known::butterfly) compiler->add(code, first, end);
  }
  compiler->setProtectModeRE();
  kernel.compiled_code = compiler;
}

}  // namespace conformance::ptx
#else
void conformance::ptx::compile(Kernel& /*kernel*/) {}
#endif
