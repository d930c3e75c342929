// Floats of 16 bits are worked on as float32, an element at a time.
#pragma once

#include "ptx/instructions/decoder.hpp"

namespace conformance::ptx {

/// The type in which an element of `type` is worked on.
constexpr Type working_type(Type type) { return type.bits == 64 ? types::f64 : types::f32; }

/// Exact. With `flushes`, a subnormal becomes zero.
Slot widened(Decoder& decoder, Slot value, Type type, unsigned element = 0, bool flushes = false);
/// To the nearest.
Slot narrowed(Decoder& decoder, Slot value, Type type, bool flushes = false);

/// `work` is given each element's inputs in the working type, and returns its result in that.
Slot for_each_element(Decoder& decoder, const Slots& inputs, bool flushes,
                      const std::function<Slot(const Slots&)>& work);

}  // namespace conformance::ptx
