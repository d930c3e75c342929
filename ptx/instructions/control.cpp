// Branches, calls, and the other instructions that the scheduler carries out.
#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/state.hpp"

namespace conformance::ptx {
namespace {

void emit_branch(Decoder& d, const Operand& target) {
  if (target.kind != Operand::Kind::label) throw Lacking{};
  d.emit(Flow::branch).immediate = target.index;
}

void branch(Decoder& d) {
  d.ignore({"uni"});
  emit_branch(d, d.operand(0));
}

void indexed_branch(Decoder& d) {
  d.ignore({"uni", "idx"});
  d.emit(Flow::indexed_branch, {d.in(0, types::u32)}).mode = static_cast<u32>(d.items(1).size());
  for (const Operand& target : d.items(1)) emit_branch(d, target);
}

std::vector<Extent> extents_of(Decoder& d, std::size_t place) {
  std::vector<Extent> extents;
  if (place >= d.operand_count() || d.operand(place).kind != Operand::Kind::list) return extents;
  for (const Operand& item : d.items(place)) {
    if (item.kind != Operand::Kind::variable ||
        d.kernel().module->variables[item.index].space != Space::local)
      throw Lacking{};
    extents.push_back(d.symbols().extent_of(item.index));
  }
  return extents;
}

void call(Decoder& d) {
  d.ignore({"uni"});
  const std::size_t place = d.operand(0).kind == Operand::Kind::list ? 1 : 0;
  const Operand& callee = d.operand(place);
  const CallSite site{extents_of(d, place + 1), extents_of(d, 0)};
  const Effect provided =
      d.kernel().module->functions.contains(callee.name) ? nullptr : provided_function(callee.name);
  (provided != nullptr ? d.effect(provided) : d.emit(Flow::call, {d.in(callee, types::b64)})).mode =
      static_cast<u32>(d.kernel().calls.size());
  d.kernel().calls.push_back(site);
  d.kernel().calls_runtime |= provided != nullptr && callee.name != "__assertfail";
  d.kernel().communicates |= d.kernel().calls_runtime;
}

void leave(Decoder& d) {
  d.ignore({"uni"});
  d.emit(d.name() == "exit" || d.function().is_kernel ? Flow::exit : Flow::leave_function);
}

void trap(Decoder& d) {
  d.effect([](const Instruction& instruction, Warp& warp, Mask lanes) {
    warp.fail(Finding::Kind::trap, "a trap", instruction, first_of(lanes));
  });
}

void depend_on_grid(Decoder& d) {
  if (d.required({"launch_dependents", "wait"}) == 1) {
    d.emit(Flow::await_predecessor);
    return;
  }
  // Kernels run one after another, so only the watchers care.
  d.effect([](const Instruction&, Warp& warp, Mask) {
    warp.block.watchers.tell(Topic::blocks, &Watcher::release_successor);
  });
}

}  // namespace

Opcodes control_opcodes() {
  return {
      {"bra", branch},
      {"brx", indexed_branch},
      {"call", call},
      {"ret", leave},
      {"exit", leave},
      {"trap", trap},
      {"brkpt", trap},
      {"griddepcontrol", depend_on_grid},
      {"nanosleep", [](Decoder& d) {
         d.effect([](const Instruction&, Warp& warp, Mask) { warp.polls += warp.has_failed_wait ? 0 : 1; });
       }}};
}

}  // namespace conformance::ptx
