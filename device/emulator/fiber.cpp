#include "device/emulator/fiber.hpp"

#include "device/host/host_pages.hpp"

#ifdef __SANITIZE_ADDRESS__
#define CONFORMANCE_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define CONFORMANCE_ASAN
#endif
#endif

#ifdef CONFORMANCE_ASAN
#include <sanitizer/common_interface_defs.h>
#endif

namespace conformance::emulator {
namespace {

constexpr std::size_t stack_bytes = std::size_t{256} << 10;

Fiber* leaving = nullptr;

struct LentStack {
  boost::context::stack_context stack;

  boost::context::stack_context allocate() const { return stack; }
  void deallocate(boost::context::stack_context& /*stack*/) const noexcept {}
};

}  // namespace

Fiber::Fiber(void (*body)(), std::size_t index) {
  const Region region = map_host_pages(stack_bytes, Memory::host, Populate::on_first_use);
  stack_bottom_ = region.base;
  stack_bytes_ = region.bytes;
  // Stacks that all start at one page offset would compete for the same few cache sets.
  LentStack lent;
  lent.stack.size = region.bytes - index % 16 * 256;
  lent.stack.sp = region.base + lent.stack.size;
  context_ = boost::context::fiber(std::allocator_arg, lent, [body](boost::context::fiber&& from) {
    arrive(std::move(from), nullptr);
    body();
    return boost::context::fiber();
  });
}

void Fiber::switch_to(Fiber& next) {
  void* fake_stack = nullptr;
#ifdef CONFORMANCE_ASAN
  __sanitizer_start_switch_fiber(&fake_stack, next.stack_bottom_, next.stack_bytes_);
#endif
  leaving = this;
  boost::context::fiber from = std::move(next.context_).resume();
  arrive(std::move(from), fake_stack);
}

void Fiber::arrive(boost::context::fiber&& from, [[maybe_unused]] void* fake_stack) {
#ifdef CONFORMANCE_ASAN
  __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack_bottom_, &leaving->stack_bytes_);
#endif
  leaving->context_.swap(from);
}

}  // namespace conformance::emulator
