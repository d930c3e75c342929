// The functions that CUDA gives to every kernel.
#include <fmt/printf.h>

#include <cstdio>

#include "ptx/instructions/opcodes.hpp"
#include "ptx/machine/access.hpp"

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
  void give(u32 result) const {
    for (const Extent extent : site().results) {
      const std::size_t at = std::size_t{lane_} * warp_.block.launch.kernel.stack_bytes +
                             warp_.threads[lane_].stack_base + extent.offset;
      std::memcpy(&warp_.stack_data[at], &result, std::min<std::size_t>(extent.bytes, sizeof(result)));
      std::fill_n(&warp_.stacks.difference[at], extent.bytes, std::byte{0});
    }
  }

 private:
  const CallSite& site() const { return warp_.block.launch.kernel.calls[instruction_.mode]; }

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

}  // namespace

Effect provided_function(std::string_view name) {
  return name == "vprintf" ? print : name == "__assertfail" ? fail_assertion : nullptr;
}

}  // namespace conformance::ptx
