// Stacks that hand the processor to each other, with AddressSanitizer kept informed.
#pragma once

#include <boost/context/fiber.hpp>
#include <cstddef>

namespace conformance::emulator {

/// Never destroyed: a fiber may be abandoned in the middle of a kernel, which cannot be unwound.
class Fiber {
 public:
  /// Stands for the caller's own stack.
  Fiber() = default;
  /// `body` runs at the first switch to this fiber and must not return.
  Fiber(void (*body)(), std::size_t index);

  /// Suspends this fiber, which must be the running one, until something switches back to it.
  void switch_to(Fiber& next);

 private:
  static void arrive(boost::context::fiber&& from, void* fake_stack);

  boost::context::fiber context_;
  const void* stack_bottom_ = nullptr;
  std::size_t stack_bytes_ = 0;
};

}  // namespace conformance::emulator
