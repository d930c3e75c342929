#include "ptx/instructions/decoder.hpp"

#include <algorithm>

#include "ptx/analysis/held_registers.hpp"
#include "ptx/analysis/targets.hpp"
#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/state.hpp"

namespace conformance::ptx {
namespace {

Opcodes joined(std::initializer_list<Opcodes> tables) {
  Opcodes all;
  for (const Opcodes& table : tables) all.insert(table.begin(), table.end());
  return all;
}

bool is_named(std::string_view opcode, std::string_view name) {
  return opcode.starts_with(name) && (opcode.size() == name.size() || opcode[name.size()] == '.');
}

void fail_as_lacking(const Instruction& instruction, Warp& warp, Mask lanes) {
  warp.fail(Finding::Kind::unsupported, warp.block.launch.kernel.lacks[instruction.mode], instruction,
            first_of(lanes));
}

void run_by_lane(const Instruction& instruction, Frame frame, Mask lanes) {
  for_each_lane(lanes, [&](unsigned lane) {
    const auto input = [&](std::size_t i) {
      return i < instruction.in.size() ? frame.get(instruction.in[i], lane) : 0;
    };
    frame.set(instruction.out[0], lane,
              instruction.scalar({input(0), input(1), input(2), input(3), instruction.type,
                                  instruction.source_type, instruction.mode}));
  });
}

}  // namespace

Decoder::Decoder(Symbols& symbols, const Function& function, Rounding rounding,
                 std::map<const Operand*, u64> replaced)
    : symbols_(symbols),
      function_(function),
      rounding_(rounding),
      registers_(first_temporary()),
      replaced_(std::move(replaced)),
      holds_(number_held_registers(function, kernel().product_registers)) {}

void Decoder::read_opcode() {
  modifiers_.clear();
  types_.clear();
  std::string_view rest = statement_->opcode;
  name_ = rest.substr(0, rest.find('.'));
  for (std::string_view word = name_; word.size() < rest.size();) {
    rest.remove_prefix(word.size() + 1);
    word = rest.substr(0, rest.find('.'));
    if (const std::optional<Type> type = type_named(word)) {
      types_.push_back(*type);
    } else {
      modifiers_.push_back(word);
    }
  }
}

void Decoder::decode_or_throw() {
  static const Opcodes of_reals = joined({real_opcodes(), approximation_opcodes()});
  static const Opcodes others =
      joined({integer_opcodes(), bit_opcodes(), comparison_opcodes(), conversion_opcodes(), move_opcodes(),
              transfer_opcodes(), async_copy_opcodes(), atomic_opcodes(), collective_opcodes(),
              control_opcodes(), fence_opcodes(), matrix_opcodes(), warpgroup_opcodes(), mbarrier_opcodes(),
              bulk_opcodes(), tensor_map_opcodes(), cluster_opcodes()});
  read_opcode();
  const auto is_odd = [&](Type type) {
    return type.bits > 64 || (type.bits < 8 && !type.is_predicate() && name_ != "mma" && name_ != "wgmma");
  };
  if (!statement_->is_readable || std::ranges::any_of(types_, is_odd) ||
      !why_not_for_target(*kernel().module, statement_->opcode).empty())
    throw Lacking{};
  if (!holds_.empty()) emit_hold_checks(*this);
  // A statement of several instructions may change its own guard on the way.
  const auto is_guard = [&](const Operand& result) {
    return result.kind == Operand::Kind::reg && result.index == guard_->offset;
  };
  if (guard_ && operand_count() > 0 && std::ranges::any_of(operand(0).items, is_guard))
    guard_ = copy(*std::exchange(guard_, std::nullopt));
  if (!types_.empty() && type().is_real() && of_reals.contains(name_)) {
    of_reals.at(name_)(*this);
  } else {
    // The longest name counts, such as cp.async.bulk rather than cp.
    auto found = others.upper_bound(statement_->opcode);
    do {
      if (found == others.begin()) throw Lacking{};
      --found;
      if (!found->first.starts_with(name_)) throw Lacking{};
    } while (!is_named(statement_->opcode, found->first));
    modifiers_.erase(modifiers_.begin(), modifiers_.begin() + std::ranges::count(found->first, '.'));
    found->second(*this);
  }
  if (!modifiers_.empty()) throw Lacking{};
}

void Decoder::decode(const Statement& statement, bool is_branch_target) {
  if (is_branch_target) products_.clear();
  statement_ = &statement;
  first_instruction_ = kernel().code.size();
  guard_.reset();
  const auto stand_in = [&] {
    kernel().code.resize(first_instruction_);
    if (guard_) guard_ = register_of(*statement.guard);
    const bool is_call = name_ == "call";
    const auto callee = std::ranges::find(statement.operands, Operand::Kind::name, &Operand::kind);
    effect(fail_as_lacking).mode = static_cast<u32>(kernel().lacks.size());
    const std::string lacked = callee == statement.operands.end() || callee->name == "_"
                                   ? "the instruction " + statement.opcode
                               : is_call ? "the function " + readable_name(callee->name)
                                         : "the instruction " + statement.opcode + " with " + callee->name;
    const std::string of_target = why_not_for_target(*kernel().module, statement.opcode);
    kernel().lacks.push_back(of_target.empty() ? "the interpreter lacks " + lacked : of_target);
  };
  try {
    if (statement.guard) guard_ = register_of(*statement.guard);
    decode_or_throw();
  } catch (const Lacking&) {
    stand_in();
  } catch (const std::out_of_range&) {  // An unknown opcode, or too few types or operands.
    stand_in();
  }
}

bool Decoder::has(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<u32> Decoder::one_of(Words modifiers) {
  const auto found = std::ranges::find_first_of(modifiers_, modifiers);
  if (found == modifiers_.end()) return std::nullopt;
  const auto place = static_cast<u32>(std::ranges::find(modifiers, *found) - modifiers.begin());
  modifiers_.erase(found);
  return place;
}

u32 Decoder::required(Words modifiers) {
  if (const std::optional<u32> place = one_of(modifiers)) return *place;
  throw Lacking{};
}

std::optional<std::string_view> Decoder::prefixed(std::string_view prefix) {
  const auto found =
      std::ranges::find_if(modifiers_, [&](std::string_view word) { return word.starts_with(prefix); });
  if (found == modifiers_.end()) return std::nullopt;
  const std::string_view word = *found;
  modifiers_.erase(found);
  return word;
}

void Decoder::ignore(Words modifiers) {
  for (const std::string_view modifier : modifiers) has(modifier);
}

void Decoder::ignore_prefixed(std::string_view prefix) {
  std::erase_if(modifiers_, [&](std::string_view word) { return word.starts_with(prefix); });
}

std::span<const Operand> Decoder::items(std::size_t place) const {
  const Operand& whole = operand(place);
  return whole.kind == Operand::Kind::list ? std::span(whole.items) : std::span(&whole, 1);
}

Space Decoder::space() {
  using enum Space;
  constexpr std::array spaces{global, constant,  shared,    shared,   cluster,
                              local,  parameter, parameter, parameter};
  const std::optional<u32> place = one_of({"global", "const", "shared", "shared::cta", "shared::cluster",
                                           "local", "param", "param::entry", "param::func"});
  return place ? spaces[*place] : generic;
}

Instruction& Decoder::emit(Flow flow, Slots inputs) {
  return kernel().code.emplace_back(
      Instruction{.flow = flow,
                  .is_guarded = guard_.has_value(),
                  .number = static_cast<u32>(kernel().code.size()),
                  .in = std::move(inputs),
                  .guard = guard_.value_or(Slot{}),
                  .guard_flip = guard_ && statement_->guard->is_negated ? all_lanes : 0,
                  .type = types_.empty() ? Type{} : types_.front(),
                  .source_type = types_.empty() ? Type{} : types_.back(),
                  .statement = statement_});
}

Instruction& Decoder::effect(Effect work, Slots inputs) {
  emit(Flow::effect, std::move(inputs)).effect = work;
  return last();
}

Instruction& Decoder::attempt(Attempt work, const char* awaited, Slots inputs) {
  emit(Flow::attempt, std::move(inputs)).attempt = work;
  last().subject = awaited;
  return last();
}

Slot Decoder::compute(Pure work, Type result, Slots inputs, u32 mode) {
  Instruction& instruction = emit(Flow::pure, std::move(inputs));
  instruction.pure = work;
  instruction.mode = mode;
  return instruction.out.emplace_back(temporary(result));
}

Slot Decoder::compute_by_lane(Scalar work, Type result, Slots inputs, u32 mode) {
  const Slot value = compute(run_by_lane, result, std::move(inputs), mode);
  last().scalar = work;
  return value;
}

bool Decoder::rounds_otherwise() {
  kernel().has_open_results = true;
  return rounding_ == Rounding::other;
}

void Decoder::note_product(const Operand& product, const Slots& factors) {
  if (!guard_) products_[product.index] = {factors[0], factors[1]};
}

std::optional<Decoder::Factors> Decoder::factors_of(const Operand& operand) {
  const auto found = operand.kind == Operand::Kind::reg ? products_.find(operand.index) : products_.end();
  return found != products_.end() && rounds_otherwise() ? std::optional(found->second) : std::nullopt;
}

}  // namespace conformance::ptx
