#include "ptx/instructions/elements.hpp"

#include "ptx/instructions/common_work.hpp"
#include "ptx/instructions/opcodes.hpp"

namespace conformance::ptx {
namespace {

Slot flush(Decoder& d, Slot value, Type type) {
  const u64 exponent = low_bits(type.exponent_bits) << type.fraction_bits;
  return d.compute(by_width<3>(type, flushed_by_masks), type,
                   {value, d.constant(exponent, type), d.constant(u64{1} << (type.bits - 1), type)});
}

}  // namespace

Slot widened(Decoder& decoder, Slot value, Type type, unsigned element, bool flushes) {
  if (type.bits < 16 || type == types::tf32) throw Lacking{};
  value = part_of(decoder, value, element, type.bits);
  if (flushes) value = flush(decoder, value, type.element());
  if (type.bits > 16) return value;
  return decoder.compute(type.element() == types::f16
                             ? lanewise<float, u32>([](u32 a) { return from_float16(a); })
                             : lanewise<float, u32>([](u32 a) { return from_bfloat16(a); }),
                         types::f32, {value});
}

Slot narrowed(Decoder& decoder, Slot value, Type type, bool flushes) {
  // What would be below the least normal float16 even with all 11 bits.
  if (flushes && type.element() == types::f16)
    value = decoder.compute(
        alike<float, 1>([](float a) { return std::abs(a) < 0x1.FFEp-15F ? std::copysign(0.0F, a) : a; }),
        types::f32, {value});
  if (type.bits == 16)
    value = decoder.compute(type.element() == types::f16
                                ? lanewise<u32, float>(nearest_float16)
                                : lanewise<u32, float>([](float a) { return to_bfloat16(a); }),
                            type, {value});
  return flushes ? flush(decoder, value, type.element()) : value;
}

Slot for_each_element(Decoder& decoder, const Slots& inputs, bool flushes,
                      const std::function<Slot(const Slots&)>& work) {
  const Type type = decoder.type();
  Slots parts;
  for (unsigned element = 0; element < type.count; ++element) {
    Slots own;
    for (const Slot input : inputs) own.push_back(widened(decoder, input, type, element, flushes));
    parts.push_back(narrowed(decoder, work(own), type, flushes));
  }
  return packed(decoder, parts, type.bits);
}

}  // namespace conformance::ptx
