#include "ptx/syntax/type.hpp"

#include <map>
#include <string>

namespace conformance::ptx {

std::optional<Type> type_named(std::string_view name) {
  using namespace types;
  static const auto table = [] {
    std::map<std::string, Type, std::less<>> all{
        {"pred", pred}, {"f16", f16},   {"bf16", bf16},
        {"tf32", tf32}, {"f32", f32},   {"f64", f64},
        {"e4m3", e4m3}, {"e5m2", e5m2}, {"b128", b32.with_bits(128)}};
    for (const unsigned bits : {8U, 16U, 32U, 64U}) {
      all["b" + std::to_string(bits)] = b32.with_bits(bits);
      all["u" + std::to_string(bits)] = u32.with_bits(bits);
      all["s" + std::to_string(bits)] = s32.with_bits(bits);
    }
    all.insert({{"b1", b32.with_bits(1)}, {"u4", u32.with_bits(4)}, {"s4", s32.with_bits(4)}});
    for (const std::string packed : {"f16", "bf16", "e4m3", "e5m2", "u16", "s16"})
      all[packed + "x2"] = all[packed].times(2);
    return all;
  }();
  const auto found = table.find(name);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace conformance::ptx
