#include "ptx/execute/linker.hpp"

#include <set>

#include "ptx/analysis/local_arrays.hpp"
#include "ptx/execute/compiler.hpp"
#include "ptx/execute/register_allocation.hpp"
#include "ptx/instructions/decoder.hpp"

namespace conformance::ptx {
namespace {

/// Four times what CUDA gives a thread by default.
constexpr u32 stack_for_recursion = 4096;

class CallGraph {
 public:
  CallGraph(const Module& module, const Function& kernel) : module_(module) { visit(kernel); }

  /// Callees first.
  std::vector<const Function*> order;
  bool may_recurse = false;

 private:
  void visit(const Function& function) {
    if (!seen_.insert(&function).second) {
      may_recurse |= std::ranges::count(order, &function) == 0;
      return;
    }
    for (const Statement& statement : function.statements) {
      if (!statement.opcode.starts_with("call")) continue;
      for (const Operand& operand : statement.operands) {
        for (const auto& [name, callee] : operand.kind == Operand::Kind::reg ? module_.functions : none_) {
          if (!callee.is_kernel) visit(callee);
        }
        const auto named = module_.functions.find(operand.name);
        if (named != module_.functions.end() && !named->second.is_kernel) visit(named->second);
      }
    }
    order.push_back(&function);
  }

  const Module& module_;
  const decltype(Module::functions) none_;
  std::set<const Function*> seen_;
};

std::vector<bool> branch_targets(const Function& function) {
  std::vector<bool> targets(function.statements.size() + 1);
  for (const Statement& statement : function.statements) {
    for (const Operand& operand : statement.operands) {
      for (const Operand& item :
           operand.kind == Operand::Kind::list ? std::span(operand.items) : std::span(&operand, 1)) {
        if (item.kind == Operand::Kind::label) targets[item.index] = true;
      }
    }
  }
  return targets;
}

void add_function(Symbols& symbols, const Function& function, Rounding rounding) {
  static const Statement final_return{.opcode = "ret"};
  Kernel& kernel = symbols.kernel();
  Routine& routine = symbols.lay_out(function);
  routine.entry = static_cast<u32>(kernel.code.size());
  Decoder decoder(symbols, function, rounding, tag_local_arrays(symbols, function, routine));
  const std::vector<bool> targets = branch_targets(function);
  std::vector<std::size_t> starts;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    starts.push_back(kernel.code.size());
    decoder.decode(i < function.statements.size() ? function.statements[i] : final_return, targets[i]);
  }
  for (Instruction& instruction : std::span(kernel.code).subspan(routine.entry)) {
    if (instruction.flow == Flow::branch) instruction.immediate = starts[instruction.immediate];
  }
  allocate_registers(kernel, routine, decoder.register_count(), decoder.first_temporary());
  kernel.stack_bytes += routine.stack_bytes;
  kernel.main = &routine;
}

}  // namespace

std::unique_ptr<Kernel> link(const Module& module, const Function& function,
                             std::span<const std::uint64_t> addresses, Rounding rounding) {
  auto kernel = std::make_unique<Kernel>();
  kernel->module = &module;
  kernel->function = &function;
  kernel->name = readable_name(function.name);
  Symbols symbols(*kernel, addresses);
  const CallGraph graph(module, function);
  symbols.lay_out_shared(graph.order);
  for (const Function* own : graph.order) add_function(symbols, *own, rounding);
  if (kernel->code.size() >> Stamp::instruction_bits != 0)
    throw ReadError(kernel->name + " has more than 2^19 instructions");
  if (graph.may_recurse) kernel->stack_bytes += stack_for_recursion;
  if (kernel->stack_bytes >= LocalArray::half_spacing)
    throw ReadError(kernel->name + " needs more local memory than a thread can have");
  kernel->entered.resize(kernel->code.size() + 1);
  kernel->has_loops = std::ranges::any_of(kernel->code, [](const Instruction& own) {
    return own.flow == Flow::branch && own.immediate <= own.number;
  });
  compile(*kernel);
  return kernel;
}

std::map<Place, bool> lines_of(const Kernel& kernel) {
  std::map<Place, bool> lines;
  bool is_reached = false;
  for (std::size_t i = 0; i < kernel.code.size(); ++i) {
    const Instruction& instruction = kernel.code[i];
    is_reached |= kernel.entered[i] != 0;
    const Place place = kernel.module->place_of(*instruction.statement);
    if (place.line != 0 && !kernel.module->is_library(place.file)) lines[place] |= is_reached;
    is_reached &= instruction.flow == Flow::pure || instruction.flow == Flow::effect ||
                  instruction.flow == Flow::collective || instruction.flow == Flow::attempt;
  }
  return lines;
}

}  // namespace conformance::ptx
