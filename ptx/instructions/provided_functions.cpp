// The functions that CUDA gives to every kernel.
#include <fmt/printf.h>

#include <cstdio>

#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/transfer.hpp"

namespace conformance::ptx {
namespace {

/// One lane's view of a call.
class Caller {
 public:
  Caller(const Instruction& instruction, Warp& warp, unsigned lane)
      : instruction_(instruction), warp_(warp), lane_(lane) {}

  template <class T>
  T read(u64 address) const {
    const auto [area, offset] =
        Access{instruction_, warp_, Space::generic, sizeof(T), Use::read}.locate_one(address, lane_);
    return *reinterpret_cast<const T*>(area->data + offset);
  }
  template <class T = u64>
  T argument(std::size_t place) const {
    return read<T>(start_of(Window::local) + warp_.threads[lane_].stack_base +
                   site().arguments.at(place).offset);
  }
  std::string text_at(u64 address) const {
    std::string text;
    while (const char next = read<char>(address++)) text += next;
    return text;
  }
  /// Whether it depends on unwritten memory.
  bool is_undefined(std::size_t place) const {
    const Extent extent = site().arguments.at(place);
    return warp_.stacks.difference.any_in(place_of(extent), extent.bytes);
  }
  void give(u64 result) const {
    for (const Extent extent : site().results) {
      const std::size_t at = place_of(extent);
      std::memcpy(&warp_.stack_data[at], &result, std::min<std::size_t>(extent.bytes, sizeof(result)));
      warp_.stacks.difference.mark_written(at, extent.bytes);
    }
  }

 private:
  const CallSite& site() const { return warp_.block.launch.kernel.calls[instruction_.mode]; }
  std::size_t place_of(Extent extent) const {
    return std::size_t{lane_} * warp_.block.launch.kernel.stack_bytes + warp_.threads[lane_].stack_base +
           extent.offset;
  }

  const Instruction& instruction_;
  Warp& warp_;
  unsigned lane_;
};

/// Each argument is aligned to its size.
template <class T>
T next_argument(const Caller& caller, u64& cursor) {
  cursor = (cursor + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
  return caller.read<T>(cursor - sizeof(T));
}

std::string formatted(const Caller& caller, std::string conversion, u64& cursor) {
  for (std::size_t star; (star = conversion.find('*')) != std::string::npos;)
    conversion.replace(star, 1, std::to_string(next_argument<s32>(caller, cursor)));
  const char kind = conversion.back();
  if (kind == 's') return fmt::sprintf(conversion, caller.text_at(next_argument<u64>(caller, cursor)));
  if (kind == 'p')
    return fmt::sprintf(conversion, reinterpret_cast<const void*>(next_argument<u64>(caller, cursor)));
  if (std::string_view("aAeEfFgG").find(kind) != std::string_view::npos)
    return fmt::sprintf(conversion, next_argument<double>(caller, cursor));
  if (conversion.find_first_of("lzjt") != std::string::npos)
    return fmt::sprintf(conversion, next_argument<s64>(caller, cursor));
  return fmt::sprintf(conversion, next_argument<s32>(caller, cursor));
}

void print(const Instruction& instruction, Warp& warp, Mask lanes) {
  warp.block.launch.has_side_effects = true;
  for_each_lane(lanes, [&](unsigned lane) {
    const Caller caller(instruction, warp, lane);
    const std::string format = caller.text_at(caller.argument(0));
    std::string text;
    u64 cursor = caller.argument(1);
    u32 count = 0;
    for (std::size_t at = 0; at < format.size(); ++at) {
      const std::size_t end =
          format[at] == '%' ? format.find_first_of("%cdiouxXpsaAeEfFgG", at + 1) : std::string::npos;
      if (end == std::string::npos) {
        text += format[at];
        continue;
      }
      const std::string conversion = format.substr(at, end + 1 - at);
      at = end;
      try {
        text += format[end] == '%' ? "%" : formatted(caller, conversion, cursor);
      } catch (const fmt::format_error&) {
        text += conversion;
      }
      count += format[end] == '%' ? 0 : 1;
    }
    std::fwrite(text.data(), 1, text.size(), stdout);
    caller.give(count);
  });
}

void fail_assertion(const Instruction& instruction, Warp& warp, Mask lanes) {
  const Caller caller(instruction, warp, first_of(lanes));
  warp.fail(Finding::Kind::assertion, "a failed assertion, " + caller.text_at(caller.argument(0)),
            instruction, first_of(lanes));
}

KernelHeap& heap_of(const Instruction& instruction, Warp& warp, Mask lanes) {
  Launch& launch = warp.block.launch;
  if (launch.heap == nullptr)
    warp.fail(Finding::Kind::unsupported, "there is no heap for malloc", instruction, first_of(lanes));
  launch.has_side_effects = true;
  return *launch.heap;
}

template <bool IsAligned>
void allocate(const Instruction& instruction, Warp& warp, Mask lanes) {
  KernelHeap& heap = heap_of(instruction, warp, lanes);
  const std::string origin = warp.block.launch.kernel.module->describe(*instruction.statement);
  for_each_lane(lanes, [&](unsigned lane) {
    const Caller caller(instruction, warp, lane);
    if (caller.is_undefined(0)) warp.check_agreement(1U << lane, "the size for malloc", instruction);
    caller.give(heap.allocate(caller.argument(0), IsAligned ? caller.argument(1) : 0, origin));
  });
}

/// A free races with whatever a write of all its bytes would.
void overwrite(const Instruction& instruction, Warp& warp, unsigned lane, Area& area) {
  Reach reach = Reach::of_one_place(area, 0, 1U << lane);
  Stored stored;
  for (u64& offset = reach.offsets.start; offset < area.bytes;) {
    const auto bytes =
        static_cast<unsigned>(std::bit_floor(std::min<u64>(area.bytes - offset, Stored::most_bytes)));
    for (unsigned i = 0; i < bytes; ++i) stored.values[lane * bytes + i] = ~area.data[offset + i];
    write({instruction, warp, Space::global, bytes, Use::write}, reach, stored);
    offset += bytes;
  }
}

void release(const Instruction& instruction, Warp& warp, Mask lanes) {
  KernelHeap& heap = heap_of(instruction, warp, lanes);
  for_each_lane(lanes, [&](unsigned lane) {
    const Caller caller(instruction, warp, lane);
    if (caller.is_undefined(0)) warp.check_agreement(1U << lane, "the pointer for free", instruction);
    const u64 address = caller.argument(0);
    if (address == 0) return;
    Area* const area = heap.starting_at(address);
    if (area == nullptr)
      warp.fail(Finding::Kind::illegal_address,
                "a free of what is not the start of a live allocation from malloc", instruction, lane,
                address);
    overwrite(instruction, warp, lane, *area);
    heap.free(*area);
  });
}

}  // namespace

Effect provided_function(std::string_view name) {
  static const std::map<std::string_view, Effect> by_name{{"vprintf", print},
                                                          {"__assertfail", fail_assertion},
                                                          {"malloc", allocate<false>},
                                                          {"__cuda_syscall_aligned_malloc", allocate<true>},
                                                          {"free", release}};
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace conformance::ptx
