#include "ptx/instructions/holds.hpp"

#include <fmt/core.h>

#include "ptx/instructions/opcodes.hpp"

namespace conformance::ptx {
namespace {

/// The inputs are numbers of holds. As many as its mode says are written, and the rest are read.
struct Touched {
  Touched(const Instruction& instruction, Warp& own_warp)
      : written(std::span(instruction.in.data(), instruction.mode)),
        read(std::span(instruction.in.data(), instruction.in.size()).subspan(instruction.mode)),
        warp(own_warp) {}

  Hold& operator[](Slot slot) const { return warp.holds[slot.offset]; }

  std::span<const Slot> written, read;
  Warp& warp;
};

void overwrite(const Instruction& instruction, const Touched& touched, Mask lanes) {
  for (const Slot slot : touched.written) {
    const Hold hold = std::exchange(touched[slot], {});
    if (!hold.is_moved && is_in_flight(hold, touched.warp))
      report_hold(hold, "a write", instruction, touched.warp, first_of(lanes));
  }
}

void check_use(const Instruction& instruction, Warp& warp, Mask lanes) {
  const Touched touched(instruction, warp);
  for (const Slot slot : touched.read) {
    if (touched[slot].accumulators != 0 && is_in_flight(touched[slot], warp))
      report_hold(touched[slot], "a read", instruction, warp, first_of(lanes));
  }
  overwrite(instruction, touched, lanes);
}

void hand_on(const Instruction& instruction, Warp& warp, Mask lanes) {
  const Touched touched(instruction, warp);
  const Hold* latest = nullptr;
  for (const Slot slot : touched.read) {
    Hold& source = touched[slot];
    source.is_moved = true;
    if (is_in_flight(source, warp) && (latest == nullptr || source.group > latest->group)) latest = &source;
  }
  if (latest == nullptr) return overwrite(instruction, touched, lanes);
  for (const Slot slot : touched.written) touched[slot] = *latest;
}

/// For max_num_imprecise_acc, Triton adds up the parts of one tl.dot with no wait, and leaves that to ptxas.
bool is_tritons_own_sum(const Module& module, const Instruction& use, const Instruction& product) {
  return module.have_one_origin(*use.statement, *product.statement) &&
         module.line_of(*use.statement).find(".py:") != std::string::npos;
}

}  // namespace

void report_hold(const Hold& hold, const char* use, const Instruction& instruction, const Warp& warp,
                 unsigned lane) {
  const Launch& launch = warp.block.launch;
  const bool is_committed =
      hold.group < warp.threads[0].queues[static_cast<std::size_t>(Engine::products)].committed;
  if (!is_committed && is_tritons_own_sum(*launch.kernel.module, instruction, *hold.product)) return;
  report(launch, Finding::Kind::race, instruction.statement, hold.product->statement, [&] {
    return fmt::format(
        "{} of {} of the wgmma at {}, by {}, before {}", use,
        hold.accumulators != 0 ? "an accumulator" : "an operand's register",
        launch.kernel.module->describe(*hold.product->statement), warp.who(instruction, lane),
        is_committed ? "a wgmma.wait_group for it" : "its wgmma.commit_group and a wait for that");
  });
}

void emit_hold_checks(Decoder& decoder) {
  if (decoder.name() == "wgmma") return;
  Slots numbers;
  u32 written = 0;
  for (std::size_t place = 0; place < decoder.operand_count(); ++place) {
    for (const Operand& item : decoder.items(place)) {
      if (const std::optional<u32> number = decoder.hold_of(item))
        numbers.push_back(Slot::of_number(*number));
    }
    if (place == 0) written = static_cast<u32>(numbers.size());
  }
  if (numbers.empty()) return;
  decoder.effect(decoder.name() == "mov" ? hand_on : check_use, numbers).mode = written;
  decoder.last().known = Known::check_of_holds;
}

}  // namespace conformance::ptx
