// A kernel that is ready to run, with all the functions that it may call.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ptx/machine/instruction.hpp"
#include "ptx/memory/area.hpp"

namespace conformance::ptx {

/// Rows are aligned for the host's vector instructions.
struct alignas(64) CacheLine {
  std::byte bytes[64];
};
class Rows {
 public:
  void resize(std::size_t bytes) { lines_.resize((bytes + sizeof(CacheLine) - 1) / sizeof(CacheLine)); }
  std::byte* data() { return reinterpret_cast<std::byte*>(lines_.data()); }
  const std::byte* data() const { return reinterpret_cast<const std::byte*>(lines_.data()); }

 private:
  std::vector<CacheLine> lines_;
};

/// In a function's part of the stack, or among a kernel's parameters.
struct Extent {
  std::uint32_t offset = 0;
  std::uint32_t bytes = 0;
};

struct Routine {
  std::uint32_t entry = 0;
  std::uint32_t stack_bytes = 0;
  std::vector<Extent> parameters, results;
  /// A call saves these if the function is running already.
  std::vector<Slot> registers;
};

struct CallSite {
  std::vector<Extent> arguments, results;
};

struct SharedArray {
  std::string name;
  std::uint64_t bytes;
  std::uint32_t address;
};

/// A part of a function's stack. Pointers that come from it carry its number, from 1, above `tag_shift`.
struct LocalArray {
  static constexpr unsigned tag_shift = 21;
  /// No stack is as large, and no overrun by less reaches another number.
  static constexpr std::uint32_t half_spacing = 1U << (tag_shift - 1);
  static constexpr std::size_t most = (std::size_t{1} << (32 - tag_shift)) - 2;

  const Routine* routine;
  Extent extent;
};

/// PTX leaves open whether a product is fused with the sum that takes it, and the last bits of an
/// approximation.
enum class Rounding : std::uint8_t { plain, other };

struct Kernel {
  const Module* module = nullptr;
  const Function* function = nullptr;
  std::string name;

  /// Callees come before their callers, so that running the lowest address first brings lanes together again.
  std::vector<Instruction> code;
  /// By the addresses that pointers to them have.
  std::map<std::uint64_t, Routine> routines;
  const Routine* main = nullptr;
  std::vector<CallSite> calls;
  /// Why it cannot be run, for each instruction that stands in for a statement.
  std::vector<std::string> lacks;

  Rows constants;
  /// The first rows are spare, for lanes that meet in a collective from different places.
  static constexpr std::uint32_t spare_rows = 8;
  static constexpr std::uint32_t spare_row_bytes = 8 * warp_size;
  std::uint32_t register_bytes = spare_rows * spare_row_bytes;
  /// Those of the registers that may be read before they are written.
  std::vector<Slot> rows_read_early;
  std::uint32_t stack_bytes = 0;
  std::uint32_t parameter_bytes = 0;
  /// How many registers wgmma may hold.
  std::uint32_t product_registers = 0;
  /// The first is the dynamic one, whose size each launch gives.
  std::vector<SharedArray> shared{{"the dynamic shared memory", 0, shared_address::first_place}};
  std::vector<LocalArray> local_arrays;
  /// Whether it may hand data to other kernels, or to the host, while it runs.
  bool has_device_fence = false, has_system_fence = false;
  /// Of any scope.
  bool has_fence = false;
  /// Such as printf or malloc.
  bool calls_runtime = false;
  /// Its blocks may affect each other or the host, so they never run on several cores.
  bool communicates = false;
  /// Whether it has mbarriers, bulk copies or wgmma.
  bool has_asynchronous_work = false;
  /// Between warps, by setmaxnreg.
  bool moves_registers = false;
  /// Whether the PTX leaves any of its results open, so that `Rounding::other` may change them.
  bool has_open_results = false;

  /// Whether any branch goes back.
  bool has_loops = false;
  /// Holds the host's code for its compiled stretches.
  std::shared_ptr<void> compiled_code;

  /// Set once its threads have been seen to share what they write in global memory, or anything is found.
  mutable bool needs_full_search = false;
  /// Set for each instruction at which a straight stretch has begun.
  mutable std::vector<std::uint8_t> entered;

  std::uint64_t static_shared_bytes() const {
    std::uint64_t total = 0;
    for (const SharedArray& array : shared) total += array.bytes;
    return total;
  }
};

}  // namespace conformance::ptx
