// Each file that decodes has a table of its opcodes. A name may have several words, as cp.async.bulk has.
#pragma once

#include "ptx/instructions/decoder.hpp"

namespace conformance::ptx {

using Opcodes = std::map<std::string_view, void (*)(Decoder&)>;

/// These two come first for a statement whose type is a float.
Opcodes real_opcodes();
Opcodes approximation_opcodes();

Opcodes integer_opcodes();
Opcodes bit_opcodes();
Opcodes comparison_opcodes();
Opcodes conversion_opcodes();
Opcodes move_opcodes();
Opcodes transfer_opcodes();
Opcodes async_copy_opcodes();
Opcodes atomic_opcodes();
Opcodes collective_opcodes();
Opcodes control_opcodes();
Opcodes fence_opcodes();
// In ptx/matrices.
Opcodes matrix_opcodes();
Opcodes warpgroup_opcodes();
// In ptx/pipelines.
Opcodes mbarrier_opcodes();
Opcodes bulk_opcodes();
Opcodes tensor_map_opcodes();
Opcodes cluster_opcodes();

// What several files emit.
void approximate(Decoder& decoder);
Slot special_register(Decoder& decoder, std::string_view name);
/// By "and", "or" or "xor".
Slot combined(Decoder& decoder, std::string_view logic, Type type, Slot a, Slot b);
/// The low `bits` of each part, the first lowest.
Slot packed(Decoder& decoder, const Slots& parts, unsigned bits);
Slot part_of(Decoder& decoder, Slot whole, unsigned place, unsigned bits);
/// Its inputs are the address's base and then the values.
Instruction& emit_access(Decoder& decoder, Effect work, const Decoder::Address& address, const Slots& values);
void ignore_cache_hints(Decoder& d);
/// The caller gives it its results.
Instruction& emit_load(Decoder& decoder, const Decoder::Address& address, Type element, std::size_t count);
Instruction& emit_store(Decoder& decoder, const Decoder::Address& address, Type element, const Slots& values);
/// Reads the statement's scope and semantics, and emits the fence of a release.
Strength read_strength(Decoder& decoder, Stamp::Kind unless_given);
void emit_fence(Decoder& decoder, bool reaches_device);
/// Of an atomic or a reduction.
u32 read_operation(Decoder& decoder);
/// Gives the new value from the old one and the operands. Its mode says whether the adder is that of global
/// memory's atomics. Null if no instruction does that to such a type.
Scalar operation_on(u32 operation, Type type);
Window window_for(Space space);
/// For the statement's registers that a product in flight may hold.
void emit_hold_checks(Decoder& decoder);
/// For an instruction that no thread may run with a value that depends on unwritten memory.
void check_inputs_are_defined(const Instruction& instruction, const Warp& warp, Mask lanes);
/// For an instruction that the whole warp runs together.
Instruction& emit_convergence(Decoder& decoder, Slots inputs = {});
/// Before or after an access that the whole warp makes as one, in order with those of its lanes.
Instruction& emit_joint_access(Decoder& decoder, Slots inputs = {});
/// For a value that is to be a multiple of a power of two. `what` names it.
void emit_alignment_check(Decoder& decoder, Slot value, u64 offset, unsigned multiple, const char* what);
/// For a function that CUDA provides, such as vprintf. Null for any other name.
Effect provided_function(std::string_view name);

}  // namespace conformance::ptx
