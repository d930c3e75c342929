#include "ptx/analysis/targets.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>

namespace conformance::ptx {

std::string why_not_for_target(const Module& module, std::string_view opcode) {
  const auto has_any = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts,
                               [&](std::string_view part) { return opcode.find(part) != opcode.npos; });
  };
  if (has_any({"tcgen05", "clusterlaunchcontrol", "st.bulk", "cta_group::", "kind::", "gather4", "scatter4",
               "cp_mask", "f32x2", "e2m1", "e2m3", "e3m2", "ue8m0"}))
    return fmt::format("the interpreter lacks Blackwell's instructions, such as {}", opcode);
  if (module.architecture == 90 && module.is_specific) return {};
  const char* needed = nullptr;
  if (module.architecture < 89 && has_any({".e4m3", ".e5m2"})) needed = "sm_89";
  if (module.architecture < 90 &&
      has_any({".bulk", "cluster", "mapa", "st.async", "red.async", "_tx", "try_wait", "elect.", "stmatrix",
               "proxy.async", "tensormap", "griddepcontrol"}))
    needed = "sm_90";
  if (has_any({"wgmma", "setmaxnreg"}) || (module.architecture <= 90 && has_any({"tensormap.replace"})))
    needed = "sm_90a";
  if (needed == nullptr || (module.architecture > 90 && has_any({"setmaxnreg"}))) return {};
  return fmt::format("the instruction {} needs {}, and the code is for sm_{}", opcode, needed,
                     module.architecture);
}

}  // namespace conformance::ptx
